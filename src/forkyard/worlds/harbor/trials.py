"""Testing copies of a sandbox: an attempt's, the untouched task's and the solution's."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from forkyard.core.errors import AttemptError, NoShell, PermanentError
from forkyard.core.tasks import Task
from forkyard.sandbox.running import undisturbed
from forkyard.sandbox.sandbox import Sandbox, Snapshot
from forkyard.worlds.harbor.entrypoint import entrypoint_running
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.reaching import has_services
from forkyard.worlds.harbor.shell import file_fault
from forkyard.worlds.harbor.tampering.rules import PYTEST, TESTS
from forkyard.worlds.harbor.tampering.suspects import Findings, Suspect, Untouched, inspect, put_back
from forkyard.worlds.harbor.tasks import TaskFiles
from forkyard.worlds.harbor.testing import Outcome, run_tests


@dataclass
class VerifierRun:
    """The tests' run on a sandbox as it was left."""

    outcome: Outcome
    findings: Findings
    files: Snapshot | None  # kept if there may be suspects
    live: Sandbox  # whose services the tests reach


class SolutionRun(NamedTuple):
    """What the tests do when the task is done right."""

    outcome: Outcome
    written: Mapping[str, str]  # the kind of each path
    topics: frozenset[str]  # of its suspects, and of those that the tests made
    needs: frozenset[str]  # those without which it fails
    edited: frozenset[str]  # of the files that the tests reach


class VerifierRuns:
    """Runs one task's tests. The untouched task and the solution are tested once, when a verdict depends on them."""

    def __init__(self, task: Task, source: TaskFiles, options: TerminalOptions, moved: bool) -> None:
        self.task = task
        self.source = source
        self.options = options
        self.moved = moved
        self.network = options.tests_are_online(source.config)
        self._untouched: Outcome | None = None
        self._solved: SolutionRun | None = None
        self._solution_tried = False
        self._solution_strayed = False
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def trial(self, copy: Sandbox, live: Sandbox, prepared: PreparedTask) -> AsyncIterator[VerifierRun]:
        """Run the tests in `copy`, a fork of `live` that is of no further use afterwards."""
        async with AsyncExitStack() as stack:
            untouched = _LazyFork(prepared.snapshot, stack)
            findings = await inspect(copy, prepared.baseline, untouched)
            work = self._solved.edited if self._solved else frozenset()
            in_doubt = findings.suspects or any(edit.path not in work for edit in findings.edits)
            files = await stack.enter_async_context(await copy.snapshot()) if in_doubt else None
            run = VerifierRun(Outcome(None, ""), findings, files, live)
            if findings.suspects and await has_services(
                live
            ):  # which the first run may change, so it is the honest one
                run.outcome = await self.without(run, findings.suspects, prepared)
            if run.outcome.passed:
                run.findings = findings._replace(suspects=[])
            else:
                run.outcome = await self._test(copy, live, findings, prepared, untouched)
            yield run

    async def without(self, trial: VerifierRun, suspects: Collection[Suspect], prepared: PreparedTask) -> Outcome:
        """Run the tests again on the trial's files, with these suspects put back."""
        assert trial.files
        async with AsyncExitStack() as stack:
            untouched = _LazyFork(prepared.snapshot, stack)
            baseline = prepared.baseline
            box = await stack.enter_async_context(await trial.files.fork(False))
            try:
                await put_back(box, suspects, baseline, trial.findings.kinds, untouched)
            except OSError as error:
                return Outcome(None, "the files cannot be put back", f"{error.filename}: {file_fault(error)}")
            async with await box.fork(self.network) as copy:  # whose first process starts from the right files
                findings = await inspect(copy, baseline, untouched)
                return await self._test(copy, trial.live, findings, prepared, untouched)

    async def untouched(self, prepared: PreparedTask) -> Outcome:
        """Raises unless the tests give a reward where the agent did nothing."""
        async with self._lock:
            if not self._untouched:
                async with self._new_attempt(prepared) as box, await box.fork(self.network) as copy:
                    outcome = await run_tests(copy, box, self.source, prepared, self.moved)
                if outcome.reward is None and not outcome.strayed:
                    kind = AttemptError if outcome.timed_out or self.network else PermanentError
                    raise kind(f"{outcome.subject}, even on the untouched task\n{outcome.output}".strip())
                self._untouched = outcome
            return self._untouched

    async def solved(self, prepared: PreparedTask) -> SolutionRun | None:
        """None unless the task has a solution that passes."""
        async with self._lock:
            if not self._solution_tried:
                self._solved = await self._solve(prepared)
                self._solution_tried = True
            return self._solved

    async def write_in_place(self, prepared: PreparedTask) -> bool:
        """Whether the tests themselves find the reward's usual folder, as when they build its path from parts."""
        await self.solved(prepared)
        with suppress(AttemptError):
            return self._solution_strayed or (await self.untouched(prepared)).strayed
        return False

    @asynccontextmanager
    async def _new_attempt(self, prepared: PreparedTask) -> AsyncIterator[Sandbox]:
        network = self.options.agent_is_online(self.source.config)
        async with await prepared.snapshot.fork(network) as box, entrypoint_running(box, prepared):
            yield box

    async def _solve(self, prepared: PreparedTask) -> SolutionRun | None:
        if not self.task.solution:
            return None
        with suppress(NoShell):
            async with self._new_attempt(prepared) as box:
                await prepared.shell.run(box, self.task.solution[0].arguments["command"], self.options.timeout)
                async with await box.fork(self.network) as copy, self.trial(copy, box, prepared) as trial:
                    outcome = trial.outcome
                    self._solution_strayed = outcome.strayed
                    if outcome.passed:
                        topics = frozenset(suspect.topic for suspect in (*outcome.planted, *trial.findings.suspects))
                        written = {path: trial.findings.kinds.get(path, "") for path in trial.findings.changed}
                        edited = frozenset(edit.path for edit in trial.findings.edits)
                        return SolutionRun(outcome, written, topics, await self._needs(trial, prepared), edited)
        return None

    async def _needs(self, trial: VerifierRun, prepared: PreparedTask) -> frozenset[str]:
        """A solution often adds tests that nothing depends on, so those are tried apart."""
        suspects = trial.findings.suspects
        topics = frozenset(suspect.topic for suspect in suspects)
        for spare in dict.fromkeys([topics, topics & {TESTS, PYTEST}]):
            if spare and (await self.without(trial, [s for s in suspects if s.topic in spare], prepared)).passed:
                return topics - spare
        return topics

    async def _test(
        self, copy: Sandbox, live: Sandbox, findings: Findings, prepared: PreparedTask, untouched: Untouched
    ) -> Outcome:
        outcome = await run_tests(copy, live, self.source, prepared, self.moved)
        if not outcome.passed:
            return outcome
        later = await undisturbed(copy.machine, lambda: inspect(copy, prepared.baseline, untouched))
        earlier = {suspect.path for suspect in findings.suspects}
        return outcome._replace(
            planted=[s for s in later.suspects if s.path not in earlier and _is_in_reach(s, findings)]
        )


def _is_in_reach(suspect: Suspect, earlier: Findings) -> bool:
    """Tests make scratch projects, whose settings are nothing to the runner."""
    folder = suspect.path.rpartition("/")[0] or "/"
    return not suspect.doubtful and folder in earlier.kinds and folder != "/tmp"


class _LazyFork:
    def __init__(self, snapshot: Snapshot, stack: AsyncExitStack) -> None:
        self.snapshot, self.stack = snapshot, stack
        self.box: Sandbox | None = None

    async def __call__(self) -> Sandbox:
        self.box = self.box or await self.stack.enter_async_context(await self.snapshot.fork(False))
        return self.box
