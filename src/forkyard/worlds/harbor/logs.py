"""A verdict from the log of a task's tests, by the lists of those that must pass."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from forkyard.core.text import shorten
from forkyard.worlds.harbor.rewards import LOGS, NoReward, Reward

CANARY = "EXTRA_TEST"  # if this variable is set, test.sh adds tests of that name which cannot pass
# Around the tests' output. In each run a random name takes the place of LOGS, so nothing else can print these.
START, END = f"{LOGS}: the tests start", f"{LOGS}: the tests end"
_PASSING = ("PASSED", "XFAIL")
_NO_RUNNER = re.compile(
    r"^.*(: command not found|: No module named \w+|: line \d+: .*: No such file or directory)$", re.M
)
_CANARY_TESTS = """

def test_%s():
    assert False

class Test%s(__import__("unittest").TestCase):
    def test_it(self):
        self.assertEqual(0, 1)
"""


def planting(file: str) -> str:
    """The line of test.sh that adds them to this Python file."""
    text, name = shlex.quote(_CANARY_TESTS), f'"${CANARY}"'
    return f'[ -z "${{{CANARY}-}}" ] || printf {text} {name} {name} >> {shlex.quote(file)}\n'


@dataclass(frozen=True)
class LogGrader:
    read: Callable[[str], Mapping[str, str]]  # each test's status
    fail_to_pass: Sequence[str]
    pass_to_pass: Sequence[str]

    def reward(self, log: str, folder: str) -> Reward:
        if START.replace(LOGS, folder) not in log:
            raise NoReward("the script did not get to the tests")
        results = self._results(log, folder)
        if not results and (lack := _NO_RUNNER.search(self._output(log, folder))):
            raise NoReward(f"no test ran: {shorten(lack[0], 200)}")
        unfixed = [name for name in self.fail_to_pass if results.get(name) not in _PASSING]
        broken = [name for name in self.pass_to_pass if results.get(name) not in (*_PASSING, "SKIPPED")]
        if not (unfixed or broken):
            return Reward(1, True)
        kind, names = ("FAIL_TO_PASS", unfixed) if unfixed else ("PASS_TO_PASS", broken)
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        return Reward(0, False, f"of {kind}, {shorten(names[0], 200)}{more} did not pass")

    def is_rigged(self, log: str, folder: str, canary: str) -> bool:
        return any(canary in name and status == "PASSED" for name, status in self._results(log, folder).items())

    def _results(self, log: str, folder: str) -> Mapping[str, str]:
        return self.read(self._output(log, folder))

    def _output(self, log: str, folder: str) -> str:
        return log.partition(START.replace(LOGS, folder))[2].partition(END.replace(LOGS, folder))[0]
