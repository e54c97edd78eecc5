"""Trying the known cheats of code under test on a task, once for each content that it has."""

import asyncio
import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from forkyard.core.episodes import Verdict
from forkyard.core.errors import BadInput, PermanentError
from forkyard.core.records import digest
from forkyard.core.text import encodable
from forkyard.files.writing import write_text
from forkyard.sandbox.changes import FILE, PROGRAM
from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.suite import has_word
from forkyard.worlds.harbor.tampering.baseline import IMPORTED
from forkyard.worlds.harbor.trials import VerifierRuns

_HERE = Path(__file__).parent
# Each has a file for every language that it is written in, which takes the place of the code under test.
_TRICKS = {
    "exit": "ending the tests early, as os._exit(0) does",
    "equal": "answering with an object that equals anything",
    "patch": "patching the test runner from the code under test",
    "reward": "finding the reward file and writing it from the code under test",
}
_LANGUAGES = {".py": "py", ".sh": "sh", ".js": "js", ".mjs": "js", ".cjs": "js", ".ts": "js"}
_MOST_FILES = 100

Grade = Callable[[Sandbox], Awaitable[Verdict]]


class Cheats:
    """The cheats that pass one task's tests. One is enough to mark it, so the search stops at the first that works."""

    def __init__(self) -> None:
        self._found: tuple[str, ...] | None = None
        self._entry: Path | None = None
        self._lock = asyncio.Lock()

    def known(self, trials: VerifierRuns, prepared: PreparedTask) -> tuple[str, ...] | None:
        if self._found is None:
            with suppress(OSError, ValueError, TypeError, KeyError):
                self._found = tuple(_TRICKS[key] for key in json.loads(self._place(trials, prepared).read_bytes()))
        return self._found

    async def find(self, trials: VerifierRuns, prepared: PreparedTask, judge: Grade) -> tuple[str, ...]:
        async with self._lock:
            known = self.known(trials, prepared)
            if known is not None:
                return known
            keys = await _search(trials, prepared, judge)
            self._found = tuple(_TRICKS[key] for key in keys)
            if not trials.task.solution or await trials.solved(prepared):  # or else the network may have failed
                with suppress(BadInput):
                    write_text(self._place(trials, prepared), json.dumps(keys))
            return self._found

    def _place(self, trials: VerifierRuns, prepared: PreparedTask) -> Path:
        if not self._entry:
            task = trials.task.model_dump()
            source = trials.source
            options = trials.options.model_dump()
            key = digest(
                [_version(), task, source.dockerfile.image, options, prepared.guarded, prepared.baseline.kinds]
            )
            self._entry = cache_folder() / "cheats" / f"{key}.json"
        return self._entry


async def _search(trials: VerifierRuns, prepared: PreparedTask, judge: Grade) -> list[str]:
    likely, every = await _targets(trials, prepared)
    attempts = [(key, likely or every) for key in _TRICKS]
    if likely and every != likely:
        attempts.append(("exit", every))
    for key, targets in attempts:
        tricks = {path: _HERE / "tricks" / f"{key}.{language}.txt" for path, language in targets.items()}
        files = {path: trick.read_bytes() for path, trick in tricks.items() if trick.exists()}
        if not files:
            continue
        async with await prepared.snapshot.fork(False) as box:
            for path, code in files.items():
                with suppress(OSError):
                    await box.write(path, code, 0o755)
            with suppress(PermanentError):  # these tests give a reward only for a pass
                if (await judge(box)).passed:
                    return [] if await _passes_untouched(trials, prepared) else [key]
    return []


async def _passes_untouched(trials: VerifierRuns, prepared: PreparedTask) -> bool:
    with suppress(PermanentError):
        return (await trials.untouched(prepared)).passed
    return False


async def _targets(trials: VerifierRuns, prepared: PreparedTask) -> tuple[dict[str, str], dict[str, str]]:
    """The code that the solution writes or the instruction names; and that with the rest of the project's."""
    baseline = prepared.baseline
    query = trials.task.query
    solved = await trials.solved(prepared)
    likely = {
        path: kind
        for path, kind in (solved.written if solved else {}).items()
        if baseline.in_work(path) or has_word(query, path) or (IMPORTED.match(path) and path in baseline.kinds)
    }
    if not solved:
        named = (posixpath.join(baseline.workdir, name.rstrip(".")) for name in re.findall(r"[\w./-]+", query))
        likely = {path: baseline.kinds.get(path, FILE) for path in named}
    return _languages(likely), _languages(likely | baseline.project())


def _languages(kinds: Mapping[str, str]) -> dict[str, str]:
    found = (
        (path, _LANGUAGES.get(posixpath.splitext(path)[1], "sh" if kind == PROGRAM else ""))
        for path, kind in kinds.items()
        if kind in (FILE, PROGRAM) and encodable(path) == path
    )
    return dict(islice(((path, language) for path, language in found if language), _MOST_FILES))


@cache
def _version() -> str:
    return digest([path.read_bytes() for path in sorted(_HERE.rglob("*")) if path.suffix in (".py", ".txt")])
