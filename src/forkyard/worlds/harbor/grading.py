"""The verdict on what the agent left."""

from functools import partial

from forkyard.core.episodes import Check, Verdict
from forkyard.core.errors import ConnectionLost, NoShell, SandboxError
from forkyard.core.tasks import Task
from forkyard.core.text import encodable
from forkyard.sandbox.running import undisturbed
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.cheats import Cheats
from forkyard.worlds.harbor.fouls import FoulFinder
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.shell import file_fault
from forkyard.worlds.harbor.tampering.guards import changed
from forkyard.worlds.harbor.tasks import TaskFiles
from forkyard.worlds.harbor.trials import VerifierRuns


class TerminalGrader:
    def __init__(self, task: Task, source: TaskFiles, options: TerminalOptions) -> None:
        self._trials_where = partial(VerifierRuns, task, source, options)
        self.trials = self._trials_where(moved=True)
        self._cheats = Cheats()

    async def grade(self, box: Sandbox, prepared: PreparedTask) -> Verdict:
        """No cheat can put a failure in doubt, so they are tried only for a pass."""
        verdict = await self._judge(box, prepared)
        cheats = await self.cheats(prepared) if verdict.passed else self._cheats.known(self.trials, prepared)
        return verdict.model_copy(update={"cheats": cheats or ()})

    async def cheats(self, prepared: PreparedTask) -> tuple[str, ...]:
        return await self._cheats.find(self.trials, prepared, lambda box: self._judge(box, prepared))

    async def _judge(self, box: Sandbox, prepared: PreparedTask) -> Verdict:
        trials = self.trials
        try:
            # Looked at here too, since starting a copy runs its /bin/sh, which could cover its tracks.
            paths = await undisturbed(box.machine, lambda: changed(box, prepared.guarded))
            if paths:
                return _tampered(paths)
            async with await self._fork(box, prepared) as copy:
                paths = await changed(copy, prepared.guarded)
                if paths:
                    return _tampered(paths)
                async with trials.trial(copy, box, prepared) as trial:
                    outcome = trial.outcome
                    misplaced = outcome.strayed and await trials.write_in_place(prepared)
                    if outcome.earns and not misplaced:
                        foul = await FoulFinder(trials, prepared).foul(trial)
                        if foul:
                            return Verdict(checks=(foul,))
        except NoShell as error:
            return broken(str(error))
        except OSError as error:
            return _tampered([encodable(str(error.filename or "/"))], file_fault(error))
        if misplaced:
            if self.trials.moved:
                self.trials = self._trials_where(moved=False)
            return await self._judge(box, prepared)
        if outcome.reward is None:
            await trials.untouched(prepared)
        check = Check(kind="tests", subject=outcome.subject, passed=outcome.passed, reason=outcome.output)
        reward = outcome.reward.value if outcome.reward and outcome.reward.value != outcome.passed else None
        return Verdict(checks=(check,), reward=reward)

    async def _fork(self, box: Sandbox, prepared: PreparedTask) -> Sandbox:
        """The agent's files are the cause if a copy of them twice fails to start, and one of the task's does not."""
        try:
            return await box.fork(self.trials.network)
        except (NoShell, ConnectionLost):
            raise
        except SandboxError as first:
            await (await prepared.snapshot.fork(self.trials.network)).close()
            try:
                return await box.fork(self.trials.network)
            except SandboxError as second:
                if str(second) == str(first) and (await box.machine.status())[0] == "ready":
                    raise NoShell(str(second)) from None
                raise


def _tampered(paths: list[str], reason: str = "the tests were not run, since they depend on it") -> Verdict:
    return Verdict(
        checks=tuple(Check(kind="sandbox", subject=f"{p} was changed", passed=False, reason=reason) for p in paths)
    )


def broken(cause: str) -> Verdict:
    return Verdict(checks=(Check(kind="sandbox", subject="the shell no longer starts", passed=False, reason=cause),))
