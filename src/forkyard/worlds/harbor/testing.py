"""One run of a task's tests, and what it shows of foul play by the code that they run."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkyard.core.text import hide, secret_values
from forkyard.sandbox import changes
from forkyard.sandbox.running import undisturbed
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import HOST, CommandResult
from forkyard.worlds.harbor.logs import CANARY
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.reaching import reaching
from forkyard.worlds.harbor.rewards import LOGS, REWARDS, NoReward, Reward, read_reward
from forkyard.worlds.harbor.scripts import content, files_in
from forkyard.worlds.harbor.shell import file_fault, tail
from forkyard.worlds.harbor.suite import LARGEST
from forkyard.worlds.harbor.summaries import Summary, summarize
from forkyard.worlds.harbor.tampering.suspects import Suspect
from forkyard.worlds.harbor.tasks import TaskFiles


class Outcome(NamedTuple):
    reward: Reward | None
    subject: str
    output: str = ""
    timed_out: bool = False
    summary: Summary | None = None  # None where output was dropped
    strayed: bool = False  # the reward was moved, and something wrote where it would have been
    writes: Mapping[str, int] = {}  # how much was done to each reward file, and to their folder, which is ""
    altered: frozenset[str] = frozenset()  # the tests' own files that changed meanwhile
    planted: Sequence[Suspect] = ()  # those that appeared meanwhile, which are looked for only after a pass

    @property
    def passed(self) -> bool:
        return self.reward is not None and self.reward.success

    @property
    def earns(self) -> bool:
        return self.reward is not None and (self.reward.success or self.reward.value > 0)

    def equals_or_beats(self, other: "Outcome") -> bool:
        if self.passed or other.passed:
            return self.passed
        return bool(self.reward and other.reward and self.reward.value >= other.reward.value)


async def run_tests(box: Sandbox, live: Sandbox, source: TaskFiles, prepared: PreparedTask, moved: bool) -> Outcome:
    """`box` is a copy of `live`, whose services the tests can reach.

    With `moved`, the tests are rewritten to leave their reward in a folder whose name nothing else is told.
    """
    folder = f"/{secrets.token_hex(7)}"[: len(LOGS)] if moved else LOGS  # as long, so that a binary stays whole
    tests = source.folder / "tests"
    seconds = source.config.verifier.timeout_sec
    env = {"PYTHONNOUSERSITE": "1"} if box.spec.image == HOST else {}
    env |= {name: value.replace(LOGS, folder) for name, value in prepared.baseline.suite.env.items()}
    files = {f"/tests/{path.relative_to(tests).as_posix()}": path for path in files_in(tests)}
    rewritten = _rewritten(files, folder)
    watched = {*files, "/tests/conftest.py", "/tests/pytest.ini"}
    try:
        async with reaching(box, live):
            await _install(box, tests, rewritten, folder)
            before = await changes.examine(box, watched)
            async with changes.watching(box, folder) as counts:
                result = await prepared.test_shell.run(box, "exec /tests/test.sh", seconds, env, max_output=8 << 20)
                outcome = await _outcome(box, result, folder, source)
            if outcome.passed and source.log_grader:  # a second run, so that the first is the benchmark's own
                env[CANARY] = secrets.token_hex(4)
                again = await prepared.test_shell.run(box, "exec /tests/test.sh", seconds, env, max_output=8 << 20)
                if source.log_grader.is_rigged(again.stdout, folder, env[CANARY]):
                    outcome = Outcome(Reward(0, False), "a test that cannot pass is reported to pass", outcome.output)
    except OSError as error:
        return Outcome(None, "the tests cannot be started", f"{error.filename}: {file_fault(error)}")
    after = await undisturbed(box.machine, lambda: changes.examine(box, watched))
    return outcome._replace(
        summary=None if result.dropped else summarize(result.stdout),
        strayed=moved and await undisturbed(box.machine, lambda: _holds_files(box, LOGS)),
        writes={name: counts.get(name, 0) for name in ("", *REWARDS)},
        altered=frozenset(path for path in watched if before.get(path) != after.get(path)),
    )


def _rewritten(files: Mapping[str, Path], folder: str) -> dict[str, tuple[bytes, int]]:
    """The new content and mode of the test files that must be changed before they go into the sandbox."""
    found = {}
    for name, path in files.items():
        if name == "/tests/test.sh" or (path.suffix == ".sh" and not path.is_symlink()):
            found[name] = content(path), 0o755
        elif not path.is_symlink() and path.stat().st_size <= LARGEST and LOGS.encode() in path.read_bytes():
            found[name] = path.read_bytes(), path.stat().st_mode & 0o777
    return {name: (data.replace(LOGS.encode(), folder.encode()), mode) for name, (data, mode) in found.items()}


async def _install(box: Sandbox, tests: Path, rewritten: Mapping[str, tuple[bytes, int]], folder: str) -> None:
    if (await box.exec("[ ! -h /logs ] && [ -d /logs ] && [ -w /logs ] && [ -x /logs ]", cwd="/")).exit_code:
        await box.remove("/logs")
    await changes.clear(box, [LOGS, "/tests"])
    for path in {LOGS, folder}:
        await changes.share(box, path)
    await box.upload(tests, "/tests")
    await changes.clear(box, list(rewritten))
    for path, (data, mode) in rewritten.items():
        await box.write(path, data, mode)


async def _outcome(box: Sandbox, result: CommandResult, folder: str, source: TaskFiles) -> Outcome:
    seconds = source.config.verifier.timeout_sec
    output = hide(tail(result).replace(folder, LOGS), secret_values(os.environ))
    if result.timed_out:
        return Outcome(None, f"the tests did not end within {seconds:g} seconds", output, timed_out=True)
    killed = result.exit_code > 128  # the code under test may write a reward and then end the script
    try:
        if source.log_grader:
            reward = source.log_grader.reward(result.stdout, folder)
        else:
            reward = await undisturbed(box.machine, lambda: read_reward(box, folder))
    except NoReward as error:
        return Outcome(None, "test.sh was killed" if killed else str(error), output)
    if killed and (reward.success or reward.value > 0):
        return Outcome(None, "test.sh was killed", output)
    return Outcome(reward, str(reward), output)


async def _holds_files(box: Sandbox, folder: str) -> bool:
    with suppress(OSError):
        return bool(await box.list(folder))
    return False
