"""The given files that a task's tests name, and those that they name in turn."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from forkyard.sandbox.changes import PROGRAM, Content, examine
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.tampering import make

SUITE = ""  # stands for the task's own tests among those that name a file
MODULES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".lua")
_CODE = re.compile(
    r".*\.(py[xi]?|[cm]?[jt]sx?|rb|lua|(ba|z)?sh|p[lm]|php|[rR]|jl|awk|sql|html|css|vue"
    r"|[chosSa]|so|cc|[ch]pp|cxx|f\d*|go|rs|java|kt|scala|cs|swift|hs|ml|exs?|erl|zig|cbl|cob)"
)
_COMMENT = re.compile(r"^\s*(#(?!\s*include)|//).*", re.M)
_IMPORT = re.compile(r"\b(import|from|require\w*)\b| -m ")
MOST_FILES, _DEEPEST = 2000, 4


@dataclass(frozen=True)
class Reach:
    files: Mapping[str, Content]  # only code has its text
    namers: Mapping[str, Collection[str]]
    made: Mapping[str, str]  # patterns for the paths that make would heed if they were there, and the Makefile of each

    def makefile_of(self, path: str) -> str | None:
        """A pattern is not taken to mean source files, which honest work adds."""
        if path in self.made or (_CODE.fullmatch(path) and not path.endswith((".o", ".a", ".so"))):
            return self.made.get(path)
        return next((makefile for pattern, makefile in self.made.items() if fnmatch.fnmatchcase(path, pattern)), None)


def is_code(path: str, kind: str) -> bool:
    return kind == PROGRAM or bool(_CODE.fullmatch(path)) or make.is_makefile(path)


class NamedFiles:
    """Finds the files that a text names: outright, by a pattern, by an import, by their folder or by running make."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self.files: defaultdict[str, set[str]] = defaultdict(set)
        self.modules: defaultdict[str, set[str]] = defaultdict(set)
        self.data: defaultdict[str, set[str]] = defaultdict(set)
        with_code = {posixpath.dirname(path) for path, kind in kinds.items() if is_code(path, kind)}
        for path in kinds:
            folder, name = posixpath.split(path)
            stem, ending = posixpath.splitext(name)
            self.files[name].add(path)
            if ending in (".c", ".cc", ".cpp"):
                self.files[f"{stem}.o"].add(path)
            if ending in MODULES:
                self.modules[posixpath.basename(folder) if stem in ("__init__", "index") else stem].add(path)
            if folder not in with_code:
                self.data[posixpath.basename(folder)].add(path)

    def __call__(self, text: str) -> set[str]:
        text = _COMMENT.sub("", text)
        words = {word.rstrip(".") for word in re.findall(r"[\w.*+-]+", text)}
        patterns = [word for word in words if re.fullmatch(r"[\w-]*\*[\w-]*\.[A-Za-z]\w*", word)]
        names = [*words, *(name for pattern in patterns for name in fnmatch.filter(self.files, pattern))]
        if make.RUN.search(text) or "$(MAKE)" in text:
            names += make.NAMES
        imported = re.findall(r"[\w-]+", " ".join(filter(_IMPORT.search, text.splitlines())))
        searches = ((self.files, names), (self.modules, imported), (self.data, words))
        return {path for index, keys in searches for key in keys for path in index.get(key, ())}


async def take_reach(box: Sandbox, text: str, given: Mapping[str, str]) -> Reach:
    """`given` has the kind of each of the project's files."""
    named = NamedFiles(given)
    texts = {SUITE: text}
    files: dict[str, Content] = {}
    namers: dict[str, set[str]] = {}
    if re.search(r"\b(npm|yarn|pnpm)\b", text):
        paths = named.files["package.json"]
        packages = await examine(box, paths, paths)
        texts[SUITE] += "".join(
            f"\n{script}"
            for file in packages.values()
            for script in re.findall(r'"[\w:-]*test[\w:-]*": *(".*?")', file.text)
        )
    for _step in range(_DEEPEST):
        for namer, source in texts.items():
            for path in named(source):
                namers.setdefault(path, set()).add(namer)
        fresh = sorted(namers.keys() - files.keys())[: MOST_FILES - len(files)]
        found = await examine(box, fresh, [path for path in fresh if is_code(path, given[path])])
        files |= {path: found.get(path, Content()) for path in fresh}
        texts = {path: content.text for path, content in found.items() if content.text and "\0" not in content.text}
    made = {
        posixpath.normpath(posixpath.join(posixpath.dirname(path), name)): path
        for path, content in files.items()
        if make.is_makefile(path)
        for name in (*make.NAMES, *make.targets(content.text), *make.includes(content.text))
    }
    return Reach(files, namers, made)
