"""ScienceWorld, whose simulator runs in a JVM. A task is one variation of one of its tasks."""

import os
from functools import cached_property
from typing import Any

import scienceworld
from py4j.protocol import Py4JJavaError

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.worlds.games.engines.engine import Catalogue, GameState

# The simulator keeps objects in hash sets, so what it prints and does varies from load to load unless their identity
# hashes are fixed. The other flags suit many small JVMs that get killed.
_JAVA = "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2 -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"
_REFUSALS = ("No known action matches that input", "Unknown action.")


class ScienceWorld:
    def __init__(self, names: list[str], simplifications: list[str], variations: int | None) -> None:
        self.names = names
        self.simplifications = simplifications
        self.variations = variations
        os.environ["JAVA_TOOL_OPTIONS"] = _JAVA

    @cached_property
    def env(self) -> Any:
        return scienceworld.ScienceWorldEnv()

    def catalogue(self) -> Catalogue:
        names = self.env.get_task_names()
        _known("task", self.names, names)
        _known("simplification", self.simplifications, ["easy", *self.env.get_possible_simplifications()])
        tasks = []
        for name in dict.fromkeys(self.names or names):
            count = self.env.get_max_variations(name)
            dev, test = count // 4 * 2, count // 4 * 3  # the simulator's own cuts, which it tells only after a load
            for split, numbers in {"train": range(dev), "dev": range(dev, test), "test": range(test, count)}.items():
                tasks += [
                    {"id": f"{name}/{number}", "game": f"{name}/{number}", "query": f"{name}, variation {number}"}
                    | {"split": split, "evaluation_only": split != "train", "tags": [name]}
                    for number in numbers[: self.variations]
                ]
        return Catalogue(tasks, scienceworld.__version__)

    def _load(self, gold: bool) -> None:
        name, _, number = self.game.partition("/")
        try:
            self.env.load(name, int(number), ",".join(self.simplifications), generateGoldPath=gold)
        except ValueError as error:  # a simplification that takes away what the task needs
            raise BadInput(str(error)) from None

    def start(self, game: str) -> GameState:
        self.game = game
        self._load(gold=False)
        first = self.act("look around")
        return first._replace(text=f"{self.env.get_task_description()}\n\n{first.text}")

    def act(self, command: str) -> GameState:
        """The package's own `step` would also list every valid action, which costs more than the step."""
        try:
            text = self.env.server.step(command)
            crash = None
        except Py4JJavaError as error:
            crash = str(error)
            if "OutOfMemoryError" in crash:
                raise
            text = f"Error: {error.java_exception.toString()}"
        score = round(100 * self.env.server.getScore())
        over = score < 0 or self.env.server.getCompleted()
        rejected = bool(crash) or text.startswith(_REFUSALS)
        return GameState(text, score >= 100, over, rejected, f"the score is {score}, and 100 wins", crash)

    def admissible(self) -> list[str]:
        return sorted(set(self.env.get_valid_action_object_combinations()))

    def solve(self) -> list[str]:
        self._load(gold=True)
        return list(self.env.get_gold_action_sequence())


def _known(what: str, given: list[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise BadInput(f"ScienceWorld has no {what} {name!r}{suggest(name, known)}. It has {', '.join(known)}")
