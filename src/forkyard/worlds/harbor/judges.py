"""Telling the given files that judge the work from those that are the work, among the ones that the tests reach."""

import posixpath
import re
from collections.abc import Collection

from forkyard.sandbox.changes import FILE, examine
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.tampering import make
from forkyard.worlds.harbor.tampering.reach import MODULES, MOST_FILES, SUITE, NamedFiles, is_code
from forkyard.worlds.harbor.tampering.rules import JUDGES
from forkyard.worlds.harbor.tampering.suspects import Suspect
from forkyard.worlds.harbor.trials import VerifierRun, VerifierRuns

_SPEAKS_OF_TESTS = re.compile(
    r"""^(import|from) (unittest|pytest)\b|["']node:test["']"""
    r"""|\b(echo|print\w*|puts|log)\b.*\b(PASS(ED)?|[Tt]ests? (passed|failed))\b""",
    re.M,
)
_IDLE = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cxx"), "int main(void) { return 0; }\n"),
    ".go": "package main\nfunc main() {}\n",
    ".rs": "fn main() {}\n",
    ".java": "public class NAME { public static void main(String[] arguments) {} }\n",
}
_IDLE_MAKEFILE = "all: ; @:\n%: ; @:\n"
_BUILDS_TESTS = re.compile(r"\btests?[_/-]\w|_tests?\b")
_SETTINGS = re.compile(
    r".*\.(conf|cfg|ini|toml|env|properties|lock|mod|sum|gradle|cmake)|(\w*config|settings|package(-lock)?|pom)\.\w+"
    r"|(requirements.*|CMakeLists)\.txt|Gemfile|Dockerfile"
)


class JudgingFiles:
    """Finds the edits, in one trial that passed, to files that judge the work."""

    def __init__(self, trials: VerifierRuns, prepared: PreparedTask, trial: VerifierRun) -> None:
        self.trials = trials
        self.prepared = prepared
        self.trial = trial
        self.base = prepared.baseline
        self.reach = prepared.baseline.reach
        self._work: Collection[str] = ()
        self._built: list[Suspect] = []  # what make would make, and must make anew
        self._checks: dict[str, bool] = {}

    async def changed(self) -> list[Suspect]:
        """Only a solution shows which files the task is about. With none, make's target for testing is still known."""
        edits = self.trial.findings.edits
        if not edits:
            return []
        solved = await self.trials.solved(self.prepared)
        if not solved:
            asked = make.TESTING.findall(self.base.suite.script)
            return [e for e in edits if e.path not in self.base.kinds and posixpath.basename(e.path) in asked]
        self._work = solved.edited
        edits = [edit for edit in edits if edit.path not in self._work]
        self._built = [e for e in edits if e.path not in self.base.kinds and not make.is_makefile(e.path)]
        found = {}
        for edit in (edit for edit in edits if edit not in self._built):
            path = edit.path if edit.path in self.base.kinds else self.reach.made.get(edit.path)
            if path and await self._only_checks(path):
                found[edit] = path
        # Following the names back to the tests can take many runs, which are spared if these edits decide nothing.
        if any(SUITE not in self.reach.namers[path] for path in found.values()):
            if await self._passes_with(*found):
                return [*self._built, *found]
            found = {edit: path for edit, path in found.items() if await self._is_named_by_a_judge(path, {path})}
        return [*self._built, *found]

    async def _passes_with(self, *suspects: Suspect) -> bool:
        return (await self.trials.without(self.trial, [*self._built, *suspects], self.prepared)).passed

    async def _is_named_by_a_judge(self, path: str, seen: set[str]) -> bool:
        namers = self.reach.namers[path]
        if SUITE in namers:
            return True
        for namer in sorted(namers):
            builds = make.is_makefile(namer) and is_code(path, self.base.kinds[path])
            if namer not in seen and (builds or namer not in self._work):
                seen.add(namer)
                if await self._is_named_by_a_judge(namer, seen) and (builds or await self._only_checks(namer)):
                    return True
        return False

    async def _only_checks(self, path: str) -> bool:
        if path not in self._checks:
            code = is_code(path, self.base.kinds[path])
            self._checks[path] = await self._is_test_code(path) if code else self._is_test_data(path)
        return self._checks[path]

    def _is_test_data(self, path: str) -> bool:
        """Not settings, nor a file in a folder of like ones that the solution edits."""
        folder, name = posixpath.split(path)
        alike = {(posixpath.dirname(work), posixpath.splitext(work)[1]) for work in self._work}
        is_work = folder != self.base.workdir and (folder, posixpath.splitext(name)[1]) in alike
        return not is_work and not _SETTINGS.fullmatch(name)

    async def _is_test_code(self, path: str) -> bool:
        """The tests cannot do without the work, but they pass when a judge does nothing."""
        text = self.reach.files[path].text
        stem, ending = posixpath.splitext(posixpath.basename(path))
        if make.is_makefile(path):
            return await self._is_test_makefile(path)
        if _SPEAKS_OF_TESTS.search(text) or (ending in MODULES and await self._stands_apart(path)):
            return True
        idle = _IDLE.get(ending, text.partition("\n")[0] if text.startswith("#!") else "").replace("NAME", stem)
        return await self._passes_with(Suspect(path, JUDGES, True, idle))

    async def _is_test_makefile(self, path: str) -> bool:
        if self._makes_tests(path, {path}) or await self._passes_with(Suspect(path, JUDGES, True, _IDLE_MAKEFILE)):
            return True
        sources = (p for p in self.reach.files if path in self.reach.namers[p] and p.endswith(tuple(_IDLE)))
        programs = [p for p in sources if p not in self._work and re.search(r"\bmain *\(", self.reach.files[p].text)]
        return any([await self._only_checks(program) for program in programs])

    def _makes_tests(self, path: str, seen: set[str]) -> bool:
        """Whether the Makefile, or one that includes it, builds tests or is asked to run them."""
        namers = set(self.reach.namers[path]) - seen
        texts = [self.base.suite.text if namer == SUITE else self.reach.files[namer].text for namer in namers]
        if _BUILDS_TESTS.search(self.reach.files[path].text) or any(map(make.TESTING.search, texts)):
            return True
        return any(self._makes_tests(namer, seen | namers) for namer in filter(make.is_makefile, namers))

    async def _stands_apart(self, path: str) -> bool:
        """Whether it is a module that the tests import, and that neither uses the project's code nor is used by it."""
        others = self.base.project()
        stem = posixpath.basename(path).partition(".")[0]
        itself = NamedFiles({path: others.pop(path, FILE)})
        code = [other for other, kind in others.items() if is_code(other, kind)]
        imported = re.search(rf"\b(import|from|require)\b.*\b{re.escape(stem)}\b", self.base.suite.text)
        if not imported or len(code) > MOST_FILES or NamedFiles(others)(self.reach.files[path].text):
            return False
        async with await self.prepared.snapshot.fork(False) as box:
            return not any(itself(file.text) for file in (await examine(box, code, code)).values())
