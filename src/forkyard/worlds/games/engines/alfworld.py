"""ALFWorld's text games, on TextWorld's PDDL engine."""

import copy
import json
import os
import random
import re
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.worlds.games.engines.engine import Catalogue, GameState

os.environ["ALFWORLD_DATA"] = tempfile.gettempdir()  # or importing it makes a folder in the user's home
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a process that forks should have no other threads

import fast_downward
import textworld
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredExpert
from textworld.envs.pddl import PddlEnv, textgen
from textworld.logic import Rule

GAME = "game.tw-pddl"
SPLITS = {"train": "train", "valid_train": "train", "valid_seen": "valid_seen", "valid_unseen": "valid_unseen"}
_GO_TO = "go to [{r.name | receptacleatlocation(r:receptacle, lend:location)}]"
_GOAL = re.compile(r'Your task is to: [^"]*')


class Alfworld:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        _take_shortcuts()

    def catalogue(self) -> Catalogue:
        files = sorted(Path(top, GAME) for top, _, names in os.walk(self.folder, followlinks=True) if GAME in names)
        tasks: dict[str, dict[str, Any]] = {}
        for task in filter(None, map(_task, files)):
            first = tasks.setdefault(task["id"], task)
            if first is not task:
                raise BadInput(f"{task['game']}: {first['game']} has the same id. Give a folder with only one of them")
        if not tasks:
            raise BadInput(f"{self.folder}: no solvable game in it. They lie at SPLIT/TASK/TRIAL/{GAME}")
        return Catalogue(list(tasks.values()), f"{version('alfworld')} {version('textworld')}")

    def start(self, game: str) -> GameState:
        self.game = game
        self.env = AlfredDemangler(PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))
        self.env.load(game)
        self.state = self.env.reset()
        self.refusal: str | None = None
        return GameState(self.state.feedback)

    def act(self, command: str) -> GameState:
        rejected = command.strip() not in self.state["admissible_commands"]
        if rejected and self.refusal:  # it is always the same, and changes nothing
            return GameState(self.refusal, rejected=True)
        self.state, _, over = self.env.step(command)
        self.refusal = self.state.feedback if rejected else self.refusal
        return GameState(self.state.feedback, won=self.state["won"], over=over, rejected=rejected)

    def admissible(self) -> list[str]:
        return list(self.state["admissible_commands"])

    def solve(self) -> list[str]:
        """The hand-coded expert searches the room as a player would. Where it gives up, these commands lose."""
        random.seed(0)
        expert = AlfredExpert(self.env)
        commands = list[str]()
        expert.load(self.game)
        state = expert.reset()
        while not state["won"]:
            commands.append(state["extra.expert_plan"][0])
            try:
                state, _, _ = expert.step(commands[-1])
            except Exception:  # its way of giving up
                break
        return commands


def _task(file: Path) -> dict[str, Any] | None:
    """None for the games that ALFWorld's own loader leaves out."""
    name = file.parent.parent.name
    trial = file.parent.name
    if "movable" in name or "Sliced" in name:
        return None
    try:
        text = file.read_text(encoding="utf-8")
        data = json.loads(text)
        if not data.get("solvable"):
            return None
        goal = _GOAL.findall(data["grammar"])[0]
    except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise BadInput(f"{file}: not an ALFWorld game ({type(error).__name__}: {error})") from None
    split = SPLITS.get(file.parent.parent.parent.name, "train")
    task = {"id": f"{name}/{trial}", "game": str(file), "query": goal, "content": digest(text)}
    return task | {"split": split, "evaluation_only": split != "train", "tags": [name.partition("-")[0]]}


def _take_shortcuts() -> None:
    """TextWorld spends nearly all its time parsing the same few strings again, and copying what never changes."""
    parse = cache(textgen._parse_and_convert)
    translate = cache(fast_downward.pddl2sas)
    textgen._parse_and_convert = lambda *text, **options: copy.deepcopy(parse(*text, **options))
    textgen.copy_context = lambda old: old | {"variables": dict(old["variables"]), "mapping": dict(old["mapping"])}
    Rule.parse_conjunctive_query = cache(Rule.parse_conjunctive_query)
    # A game is translated for its load and again for its reset, each time also for a planner that is not used here.
    fast_downward.pddl2sas = lambda domain, problem, **_: translate(domain, problem)
    derive = textgen.ContextSensitiveGrammar.derive
    ways = dict[object, str]()

    def derive_ways_once(grammar: object, text: str, context: dict[str, Any]) -> Any:
        """Each step words a command for every receptacle in the room, and receptacles never move."""
        if text != _GO_TO:
            return derive(grammar, text, context)
        way = (grammar, context["variables"]["r"].name, context["variables"]["lend"].id)
        if way not in ways:
            ways[way] = derive(grammar, text, context)
        return ways[way]

    textgen.ContextSensitiveGrammar.derive = derive_ways_once
