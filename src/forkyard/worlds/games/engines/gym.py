"""Any Gymnasium environment that takes text commands. A task is a seed."""

import inspect
import json
import random
import re
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium
import numpy
from gymnasium import spaces

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.worlds.games.engines.engine import Catalogue, GameState

_NOT_TEXT = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete, spaces.Dict, spaces.Tuple)


class Gym:
    def __init__(
        self, id: str, tasks: int, threshold: float | None, rejected: str | None, arguments: dict[str, Any]
    ) -> None:
        self.id = id
        self.tasks = tasks
        self.rejected = rejected
        self.arguments = arguments
        module, _, name = id.rpartition(":")
        sys.path.insert(0, str(Path.cwd()))
        try:
            if module:
                import_module(module)
            spec = gymnasium.spec(name)
        except (ModuleNotFoundError, gymnasium.error.Error) as error:
            raise BadInput(f"gym:{id}: {error}") from None
        self.threshold = next(value for value in (threshold, spec.reward_threshold, 1) if value is not None)

    def _make(self) -> gymnasium.Env[Any, Any]:
        try:
            env = gymnasium.make(self.id, **{"disable_env_checker": True} | self.arguments)
        except (TypeError, ImportError, gymnasium.error.Error) as error:
            raise BadInput(f"gym:{self.id}: {error}") from None
        space = getattr(env, "action_space", None)
        if isinstance(space, _NOT_TEXT):
            raise BadInput(f"gym:{self.id}: its actions are {space}, not text. Register a wrapper that takes text")
        return env

    def catalogue(self) -> Catalogue:
        with self._make() as env:
            source = Path(inspect.getfile(type(env.unwrapped))).read_bytes()
        version = digest([source, self.arguments, self.threshold])
        tasks = [
            {"id": f"seed-{seed}", "game": str(seed), "query": f"Play {self.id} from seed {seed}."}
            | {"split": "test" if seed % 5 == 4 else "train"}
            for seed in range(self.tasks)
        ]
        return Catalogue(tasks, version)

    def start(self, game: str) -> GameState:
        random.seed(int(game))  # many environments draw from these in place of their own generator
        numpy.random.seed(int(game))
        self.env = self._make()
        self.score = 0.0
        observation, self.info = self.env.reset(seed=int(game))
        return self._state(_text(observation))

    def act(self, command: str) -> GameState:
        try:
            observation, reward, terminated, truncated, self.info = self.env.step(command)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # the command may have caused it, so the attempt is still graded
            return self._state(f"{type(error).__name__}: {error}", rejected=True, crash=traceback.format_exc())
        self.score += float(reward)
        text = _text(observation)
        rejected = self.info.get("rejected") or (self.rejected and re.search(self.rejected, text))
        return self._state(text, over=bool(terminated or truncated), rejected=bool(rejected))

    def _state(self, text: str, **rest: Any) -> GameState:
        won = round(self.score, 9) >= self.threshold  # ten rewards of 0.1 make 1
        return GameState(text, won, score=f"the return is {self.score:g}, and {self.threshold:g} wins", **rest)

    def admissible(self) -> list[str]:
        return [str(command) for command in self.info.get("admissible_commands", ())]

    def solve(self) -> list[str] | None:
        solution = getattr(self.env.unwrapped, "solution", None)
        return [str(command) for command in solution()] if callable(solution) else None


def _text(observation: object) -> str:
    if isinstance(observation, Mapping):
        return json.dumps(dict(observation), ensure_ascii=False, default=str)
    return str(observation)
