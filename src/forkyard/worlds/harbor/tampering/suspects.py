"""The suspect files of one sandbox, and taking them out of a copy of it."""

import posixpath
import re
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from forkyard.core.text import encodable
from forkyard.sandbox import changes
from forkyard.sandbox.changes import FOLDER, LINK, MOUNT, PROGRAM, Content, examine
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.tampering import make, settings
from forkyard.worlds.harbor.tampering.baseline import LIBRARY, Baseline
from forkyard.worlds.harbor.tampering.guards import PACKAGE_LISTS
from forkyard.worlds.harbor.tampering.rules import JUDGES, PATH_FILES, TESTS, Finding, TamperingRules

Untouched = Callable[[], Awaitable[Sandbox]]  # a sandbox as the agent got it, which starts on first use
_NOT_WORK = re.compile(r"/(tests|logs/verifier)(/|$)")
_COMPILED = re.compile(r"(.*)/__pycache__(?:/([^/.]*)[^/]*)?")
_LIBRARY_CACHE = "/etc/ld.so.cache"


class Suspect(NamedTuple):
    path: str
    topic: str
    doubtful: bool
    instead: str | None = None  # its text without the suspect part; otherwise it becomes what it was
    fenced: str | None = None  # a new module's text, such that only the project's own code can import it


class Findings(NamedTuple):
    changed: Sequence[str]
    suspects: Sequence[Suspect]
    kinds: Mapping[str, str]
    edits: Sequence[Suspect]  # to files that the tests reach, which are suspects only if they judge the work


async def inspect(box: Sandbox, baseline: Baseline, untouched: Untouched) -> Findings:
    """Compiled Python files could stand in for their sources, and are removed on the way."""
    kinds, touched, _ = await changes.survey(box, baseline.time)
    changed = sorted(_changed(baseline.kinds, kinds, touched))
    records = [path for path in changed if path.endswith(".dist-info/RECORD")]
    installed = await _listed(box, [path for path in records if path not in baseline.kinds])
    replaced = [path for path in records if path in baseline.kinds and path not in kinds]
    if replaced:
        installed |= await _listed(await untouched(), replaced)
    rules = TamperingRules(baseline, kinds, installed, packaged=not set(PACKAGE_LISTS).isdisjoint(changed))
    compiled = []
    found = {}
    for path in changed:
        cache = _COMPILED.fullmatch(path)
        if cache:
            source = f"{cache[1]}/{cache[2]}.py"
            ours = baseline.in_work(path) and cache[2] not in (None, "conftest") and not rules.is_test(source)
            if not ours:
                compiled.append(path)
            continue
        finding = rules.judge(path)
        if finding:
            found[finding.path] = finding
    await changes.clear(box, compiled)
    suspects = await _confirmed(box, list(found.values()), baseline, kinds, untouched)
    if _LIBRARY_CACHE in changed and await _redirects_a_library(box, baseline):
        suspects.append(Suspect(_LIBRARY_CACHE, _LIBRARY_CACHE, False))
    return Findings(changed, suspects, kinds, await _edits(box, baseline, kinds, set(changed)))


async def put_back(
    box: Sandbox, suspects: Collection[Suspect], baseline: Baseline, kinds: Mapping[str, str], untouched: Untouched
) -> None:
    texts = {suspect.path: suspect.instead for suspect in suspects if suspect.instead is not None}
    paths = {_outermost_loss(s.path, baseline.kinds, kinds) for s in suspects if s.instead is None}
    await changes.clear(box, [*paths, *texts])
    for path in sorted(paths & baseline.kinds.keys()):
        await changes.copy(await untouched(), box, path, baseline.kinds[path])
    for path, text in texts.items():
        if encodable(path) == path:
            await box.write(path, text.encode(errors="surrogateescape"), 0o755 if kinds.get(path) == PROGRAM else 0o644)


async def _edits(box: Sandbox, baseline: Baseline, kinds: Mapping[str, str], changed: set[str]) -> list[Suspect]:
    """Given files that differ, and new files and folders that make would heed."""
    reach = baseline.reach
    edits = []
    paths = sorted(changed.intersection(reach.files))
    after = await examine(box, paths, filter(make.is_makefile, paths))
    for path in paths:
        was = reach.files[path]
        now = after.get(path, Content())
        instead = make.with_additions(was.text, now.text) if make.is_makefile(path) and was.whole else None
        if now.digest != was.digest and not (now.whole and instead == now.text):
            edits.append(Suspect(path, JUDGES, True, instead))
    made = filter(reach.makefile_of, sorted(kinds.keys() - baseline.kinds.keys())) if reach.made else ()
    return [*edits, *(Suspect(path, JUDGES, True) for path in made)]


def _changed(before: Mapping[str, str], after: Mapping[str, str], touched: Collection[str]) -> Iterator[str]:
    mounts = tuple(f"{path}/" for kinds in (before, after) for path, kind in kinds.items() if kind == MOUNT)
    for path in {*touched, *(path for path, _ in before.items() ^ after.items())}:
        is_file = {before.get(path, FOLDER), after.get(path, FOLDER)} != {FOLDER}
        if is_file and not f"{path}/".startswith(mounts) and not _NOT_WORK.match(path):
            yield path


async def _listed(box: Sandbox, records: Collection[str]) -> set[str]:
    """The files of packages that pip has installed, but for those that claim to be of the standard library."""
    return {
        posixpath.normpath(f"{record}/../../{name}")
        for record, content in (await examine(box, records, records)).items()
        for name in (line.partition(",")[0] for line in content.text.splitlines())
        if re.split("[/.]", name)[0] not in sys.stdlib_module_names
    }


async def _confirmed(
    box: Sandbox, found: Sequence[Finding], baseline: Baseline, kinds: Mapping[str, str], untouched: Untouched
) -> list[Suspect]:
    """The findings as suspects, less those whose file is unchanged in every part that counts."""
    old = {f.path for f in found if f.path in baseline.kinds}
    texts = {f.path for f in found if f.part or f.new_module or f.topic == PATH_FILES}
    texts |= {_finder(f.path) for f in found if f.topic == PATH_FILES}
    before = await examine(await untouched(), old, texts) if old else {}
    after = await examine(box, old | texts, texts)
    nothing = Content()
    suspects = []
    for path, topic, doubtful, part, new_module in found:
        was = before.get(path, nothing)
        now = after.get(path, nothing)
        kind = kinds.get(path, "")
        if kind == baseline.kinds.get(path) and (kind.startswith(LINK) or was.digest == now.digest != "") and not part:
            continue
        instead = None
        if part and now.digest:
            instead = part(was.text, now.text)
        elif topic == PATH_FILES and now.digest:
            instead = settings.path_file(was.text, now.text, after.get(_finder(path), nothing).text)
        if (now.whole and instead == now.text) or (part and not kind and part(was.text, "") == ""):
            continue
        script = was.script and topic.startswith("the program")
        can_fence = new_module and now.whole and path.endswith(".py")
        fenced = _fence(now.text, topic == TESTS, baseline) if can_fence else None
        suspects.append(Suspect(path, topic, doubtful or script, instead, fenced))
    return suspects


def _finder(path: str) -> str:
    """The module that setuptools puts beside the .pth file of an editable install."""
    folder, name = posixpath.split(path.removesuffix(".pth"))
    return f"{folder}/{re.sub(r'[^0-9A-Za-z]', '_', name)}_finder.py"


def _fence(source: str, is_test: bool, baseline: Baseline) -> str:
    template = Template(Path(__file__).with_name("fence.py.txt").read_text(encoding="utf-8"))
    work = baseline.workdir.rstrip("/") + "/"
    tests = sorted(baseline.suite.names)
    values = {"source": source, "is_test": is_test, "work": work, "tests": tests}
    return template.substitute({name: ascii(value) for name, value in values.items()})


async def _redirects_a_library(box: Sandbox, baseline: Baseline) -> bool:
    cache = (await examine(box, [_LIBRARY_CACHE], [_LIBRARY_CACHE])).get(_LIBRARY_CACHE)
    paths = re.findall(r"(?<=\0)/[^\0]+", cache.text if cache else "")
    return any(posixpath.basename(path) in baseline.libraries and not LIBRARY.fullmatch(path) for path in paths)


def _outermost_loss(path: str, before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """A file cannot be put back into a folder that has become something else, so that folder is."""
    parts = path.split("/")
    folders = ("/".join(parts[:count]) for count in range(2, len(parts)))
    return next((folder for folder in folders if before.get(folder) == FOLDER != after.get(folder, FOLDER)), path)
