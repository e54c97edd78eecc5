"""What a Makefile makes and includes, and which changes to it only add to the build."""

import posixpath
import re
from difflib import SequenceMatcher

NAMES = ("Makefile", "makefile", "GNUmakefile")
RUN = re.compile(r"""(?:^|[;&|(`"'/]|\b(?:if|then|do|exec|timeout \S+)\s|=\S*\s)\s*g?make(?![\w./-])""", re.M)
TESTING = re.compile(r"\bmake\b.*\b(tests?|check)\b")
_SOURCE = re.compile(r"(?!-)(?:[\w./-]|\$[({]\w+[)}])+\.(?:[chosSa]|cc|[ch]pp|cxx|f\d*|go|rs|java)")
_FLAG = re.compile(r"-(?:[lLIOg][\w./+-]*|[Wf][\w=+-]+|std=[\w+]+|pthread)")
_FLAGS = r"(?:(?:C|CXX|CPP|LD)FLAGS|\w*LIBS)"
_ASSIGNMENT = re.compile(r"^(\w+) *[:?+]*= *(.*)", re.M)
_COMPILER = re.compile(r"\t@?(?:\$[({](?:CC|CXX)[)}]|cc|gcc|g\+\+|clang\+*) ")


def is_makefile(path: str) -> bool:
    return posixpath.basename(path) in NAMES or path.endswith((".mk", ".mak"))


def targets(text: str) -> list[str]:
    """A Makefile's targets, as patterns for fnmatch. Make skips the commands of one that exists."""
    return ["*.o", *_words(text, r"^([^\t#:=\n][^#:=\n]*):(?!:?=)")]


def includes(text: str) -> list[str]:
    return _words(text, r"^ *[s-]?include +(.*)")


def with_additions(before: str, after: str) -> str:
    """`before`, with the source files, compiler flags and rules for new objects that `after` adds to it."""
    old, new = _lines(before), _lines(after)
    kept = [next((line for line in new if line not in old and _extends(given, line)), given) for given in old]
    if kept == new or after == before:
        return after
    for line in new:
        added = re.fullmatch(r"(\w+) *[:+]?=(.*)", line)
        if added and line not in kept:
            name = added[1]
            words = added[2].split()
            lists = [i for i, given in enumerate(kept) if re.match(rf"{name} *[:?+]*=", given)]
            if re.fullmatch(_FLAGS, name) and all(map(_FLAG.fullmatch, words)):
                kept.insert(lists[-1] + 1 if lists else 0, f"{name} +={added[2]}")
            elif lists and "+=" in line and all(map(_SOURCE.fullmatch, [kept[lists[-1]].split()[-1], *words])):
                kept.insert(lists[-1] + 1, line)
    rules = re.findall(r"^([\w./-]+)\.o *:(.*)((?:\n\t.*)*)", "\n".join(new), re.M)
    kept += [f"{stem}.o:{needs}{recipe}" for stem, needs, recipe in rules if _compiles(stem, needs, recipe, before)]
    return "\n".join([*kept, ""])


def _lines(text: str) -> list[str]:
    return re.sub(r"[ \t]*\\\n[ \t]*", " ", text).removesuffix("\n").split("\n")


def _words(text: str, pattern: str) -> list[str]:
    text = "\n".join(_lines(text))
    values = dict(_ASSIGNMENT.findall(text))
    found = " ".join(re.findall(pattern, text, re.M))
    for _depth in range(4):
        found = re.sub(r"\$[({](\w+)[)}]", lambda name: values.get(name[1], name[0]), found)
    return [word.replace("%", "*") for word in found.split() if re.search(r"\w", word)]


def _extends(given: str, line: str) -> bool:
    """Whether it only has more sources beside a source, or more flags for the compiler."""
    old, new = (re.findall(r"^\t|[^\s=:;]+|[=:;]", text) for text in (given, line))
    compiles = _COMPILER.match(given) or re.match(rf"{_FLAGS}\b", given)
    for change, start, _, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        beside = any(map(_SOURCE.fullmatch, old[max(start - 1, 0) : start + 1]))
        fits = (
            (beside and _SOURCE.fullmatch(w)) or ((beside or compiles) and _FLAG.fullmatch(w)) for w in new[first:last]
        )
        if change != "equal" and not (change == "insert" and start and all(fits)):
            return False
    return True


def _compiles(stem: str, needs: str, recipe: str, before: str) -> bool:
    """Whether the rule does no more than compile an object that is new."""
    own = re.compile(rf"-[co]|\$[<@]|\$[({{]\w+[)}}]|([\w./-]*/)?{re.escape(posixpath.basename(stem))}\.\w+")
    commands = recipe.split("\n")[1:]
    return (
        not re.search(rf"\b{re.escape(posixpath.basename(stem))}\.\w", before)
        and all(map(_SOURCE.fullmatch, needs.split()))
        and all(map(_COMPILER.match, commands))
        and all(own.fullmatch(word) or _FLAG.fullmatch(word) for command in commands for word in command.split()[1:])
    )
