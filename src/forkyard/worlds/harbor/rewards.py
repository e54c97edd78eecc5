"""The reward that a test script leaves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from forkyard.core.schemas import parse_json
from forkyard.core.text import shorten
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.shell import file_fault

LOGS = "/logs/verifier"
REWARDS: dict[str, Callable[[str], Any]] = {"reward.json": parse_json, "reward.txt": float}


class NoReward(Exception):
    """Why a test run gave none."""


class Reward(NamedTuple):
    value: float
    success: bool
    cause: str = ""

    def __str__(self) -> str:
        disagrees = self.success != (self.value >= 1)
        return self.cause or f"the reward is {self.value:g}" + f", and success is {int(self.success)}" * disagrees


async def read_reward(box: Sandbox, folder: str) -> Reward:
    """reward.json comes first. Of its numbers, `reward` counts, or else the lowest, and `success` decides a pass."""
    for name, parse in REWARDS.items():
        try:
            text = (await box.read(f"{folder}/{name}", 1 << 20)).decode(errors="replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise NoReward(f"{name} cannot be read: {file_fault(error)}") from None
        try:
            found = parse(text)
            rewards = found if isinstance(found, dict) else {"reward": found}
            if all(math.isfinite(value) for value in rewards.values()):
                others = [value for key, value in rewards.items() if key != "success"] or rewards.values()
                value = float(rewards.get("reward", min(others)))
                return Reward(value, rewards.get("success", value) >= 1)
        except (ValueError, TypeError, OverflowError):
            pass
        raise NoReward(f"{name} holds no reward: {shorten(text.strip(), 60)!r}")
    raise NoReward(f"test.sh wrote neither reward.json nor reward.txt in {LOGS}")
