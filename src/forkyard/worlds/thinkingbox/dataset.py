"""A checkout as tasks: finding its files, and joining each test to its scenario, history and fixtures."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import Field, InstanceOf, TypeAdapter

from forkyard.core.errors import BadInput
from forkyard.core.records import digest, suggest
from forkyard.core.tasks import Problem, Task
from forkyard.files.reading import read_text
from forkyard.worlds.thinkingbox.cache import parsed
from forkyard.worlds.thinkingbox.cases import Test, golden_calls, read_tests
from forkyard.worlds.thinkingbox.formats import (
    AgentFile,
    Conftest,
    Fixtures,
    Model,
    Past,
    Scenario,
    Servers,
    load_yaml,
    validate,
)
from forkyard.worlds.thinkingbox.history import read_history
from forkyard.worlds.thinkingbox.options import ThinkingBoxOptions

log = logging.getLogger("forkyard")
BENCH = Path("releases/thinkingbox_bench_v1/testlist_thinkingbox_bench_v1.yaml")


@dataclass(frozen=True)
class TaskScript:
    """All that it takes to play and grade a task."""

    file: Path
    test: Test
    scenario: Scenario
    history: list[Past]
    fixtures: Fixtures

    @property
    def servers(self) -> list[str]:
        return list(dict.fromkeys([*self.scenario.world_state, *self.test.servers]))

    @property
    def instructions(self) -> str:
        parts = (self.scenario.bot_instructions, self.test.case.bot_instructions)
        return "\n".join(part for part in parts if part is not None)


class ThinkingBoxTask(Task):
    script: InstanceOf[TaskScript] = Field(exclude=True, repr=False)
    setting: str  # a hash of the scenario, and of what the test adds to it
    grading: str  # a hash of the test and its fixtures

    user_can_end: ClassVar[bool] = False
    user_hears_asides: ClassVar[bool] = True

    @property
    def needs_judge(self) -> bool:
        return self.script.test.uses_judge or any(name in self.script.fixtures for name in self.script.test.parameters)

    @property
    def digest(self) -> str:
        return digest([self.id, self.setting, self.grading])

    def _givens(self) -> list[str | None]:
        return [self.query, self.user, self.setting]


class Dataset:
    def __init__(self, path: Path, options: ThinkingBoxOptions) -> None:
        path = path.resolve()
        self.folder = path / "dataset" if (path / "dataset" / "test_case").is_dir() else path
        if not (self.folder / "test_case").is_dir():
            raise BadInput(f"{path}: not a ThinkingBox dataset, since it has neither dataset/test_case nor test_case")
        self.root = path.parent if path == self.folder and (path.parent / "servers/servers.yaml").is_file() else path
        listings = [file for file in (self.root / "servers/servers.yaml", self.root / "servers.yaml") if file.is_file()]
        self.servers = _read(Servers, listings[0]).servers if listings else {}
        self.agent = _read(AgentFile, self._named("agent", options.agent))
        self.bench = _test_list(self.root / BENCH) if (self.root / BENCH).is_file() else []
        # Their tests that the list leaves out are the bench's own tasks, without the rubrics.
        self._bench_files = {uid.partition(":")[0] for uid in self.bench}
        self.problems: list[Problem] = []
        self._unread: dict[str, BadInput] = {}
        self._scenarios: dict[str, tuple[Scenario, str]] = {}
        tasks: dict[str, ThinkingBoxTask] = {}
        for task in self._tasks():
            twin = tasks.setdefault(task.id, task)
            if twin is not task:
                raise BadInput(f"{task.script.file}: the uid {task.id} is already used in {twin.script.file}")
        chosen = options.list and (options.list if options.list.exists() else self.root / options.list)
        listed = _test_list(chosen) if chosen else self.bench
        missing = [uid for uid in listed if uid not in tasks]
        if missing:
            hint = suggest(missing[0], tasks)
            absent = BadInput(f"{chosen or self.root / BENCH}: the test {missing[0]!r} is missing or skipped{hint}")
            raise self._unread.get(missing[0].partition(":")[0], absent)
        self.tasks = [tasks[uid] for uid in dict.fromkeys([*listed, *(() if chosen else tasks)])]
        if not self.tasks:
            empty = BadInput(f"{chosen or self.folder / 'test_case'}: there are no tests")
            raise next(iter(self._unread.values()), empty)
        for error in () if chosen else self._unread.values():
            log.warning("left out a file that cannot be read as tests: %s", error)

    def _named(self, kind: str, name: str) -> Path:
        path = self.folder / kind / f"{name}.yaml"
        if not path.is_file():
            hint = suggest(name, [file.stem for file in (self.folder / kind).glob("*.yaml")])
            raise BadInput(f"there is no {kind} {name!r} in {self.folder / kind}{hint}")
        return path

    def _tasks(self) -> Iterator[ThinkingBoxTask]:
        shape = TypeAdapter(list[Test])
        top = self.folder / "test_case"
        for file in sorted([*top.rglob("*.py"), *top.rglob("*.yaml")]):
            if file.name == "conftest.yaml" or file.name.endswith(".meta.yaml") or file.name.startswith("."):
                continue
            fixtures: Fixtures = {}
            for folder in reversed(file.relative_to(top).parents):
                conftest = top / folder / "conftest.yaml"
                if conftest.is_file():
                    fixtures |= _read(Conftest, conftest).fixtures
            try:
                tests = parsed(file, shape, read_tests)
            except BadInput as error:  # it may be a helper or data, which ThinkingBox would never open
                self._unread[file.name] = error
                tests = []
            for test in tests:
                if "skip" not in map(str.lower, test.case.tags):
                    yield self._task(file, test, fixtures)

    def _task(self, file: Path, test: Test, fixtures: Fixtures) -> ThinkingBoxTask:
        """A test that refers to something missing is a problem of that task alone."""
        uid = f"{file.name}:{test.name}"
        case = test.case
        scenario = Scenario(world_state={}, tools=[])
        content = ""
        history = []
        try:
            scenario, content = self._scenario(case.scenario)
            history = read_history(file, case.history) if case.history else []
        except BadInput as error:
            self.problems.append(Problem(task=uid, message=str(error)))
        script = TaskScript(file, test, scenario, history, fixtures | scenario.fixtures)
        faults = filter(None, map(self._fault, script.servers))
        self.problems += [Problem(task=uid, message=fault) for fault in faults]
        inherited = golden_calls(scenario.world_state)
        fields = {
            "id": uid,
            "query": case.query,
            "user": case.user_context or None,
            "solution": test.golden if inherited is None else inherited + (test.golden or []),
            "split": "bench" if uid in self.bench else "unlisted" if file.name in self._bench_files else "dev",
            "evaluation_only": file.name in self._bench_files,
            "tags": list(dict.fromkeys([case.scenario, *scenario.tags, *case.tags])),
            "script": script,
            "setting": digest([content, test.init, case.bot_instructions, [past.model_dump() for past in history]]),
            "grading": digest([test.content, script.fixtures]),
        }
        return validate(ThinkingBoxTask, fields, f"{file}, {test.name}")

    def _scenario(self, name: str) -> tuple[Scenario, str]:
        if name not in self._scenarios:
            scenario = parsed(
                self._named("scenario", name),
                TypeAdapter(Scenario),
                lambda text, path: validate(Scenario, load_yaml(text, path), path),
            )
            self._scenarios[name] = scenario, digest(scenario.model_dump(exclude={"tags", "fixtures"}))
        return self._scenarios[name]

    def _fault(self, name: str) -> str | None:
        server = self.servers.get(name)
        if server is None:
            if name == "cloud_drive":
                return "the server cloud_drive is part of ThinkingBox itself; give a command for it in servers.yaml"
            return f"servers.yaml has no server {name!r}{suggest(name, self.servers)}"
        if server.type == "mcp-remote":
            return f"the server {name} is mcp-remote, and only mcp-process servers can give each attempt its own state"
        return None if server.command else f"the server {name} has no command in servers.yaml"


def _read(model: type[Model], path: Path) -> Model:
    return validate(model, load_yaml(read_text(path), path), path)


def _test_list(path: Path) -> list[str]:
    uids = load_yaml(read_text(path), path)
    if not isinstance(uids, list) or not all(isinstance(uid, str) for uid in uids):
        raise BadInput(f"{path}: a test list is a YAML list of FILE:TEST names")
    return uids
