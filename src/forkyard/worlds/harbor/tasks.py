"""Finding and reading task folders."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pydantic import PrivateAttr, computed_field

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.core.tasks import Problem, SolutionCall, Task
from forkyard.files.reading import read_text
from forkyard.sandbox.spec import HOST
from forkyard.worlds.harbor.config import Config, read_config, resolve
from forkyard.worlds.harbor.context import sources
from forkyard.worlds.harbor.dockerfile import Dockerfile, read_dockerfile
from forkyard.worlds.harbor.images import find_base
from forkyard.worlds.harbor.logs import LogGrader
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.scripts import content, files_in, solution_command
from forkyard.worlds.harbor.shell import as_user

_CANARY = re.compile(r"\A(?:[ \t]*(?:#.*canary.*|<!--.*canary.*-->[ \t]*)(?:\n|\Z))+", re.IGNORECASE)
_UNSUPPORTED = {
    "environment/docker-compose.yaml": "tasks of several containers",
    "environment/docker-compose.yml": "tasks of several containers",
    "environment/compose.yaml": "tasks of several containers",
    "environment/compose.yml": "tasks of several containers",
    "trajectory.json": "tasks that start from an earlier conversation",
}


class HarborTask(Task):
    """Its files are hashed only when a hash is asked for, so that a task that is not played is not read."""

    _files: "TaskFiles" = PrivateAttr()

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def start(self) -> str:
        """A hash of what the agent's sandbox is made from."""
        files = self._files
        parts: list[object] = [files.config.environment.model_dump(), _hash(files.folder / "environment")]
        with suppress(BadInput):  # such a task is not played
            if files.options.images:  # which may name a Dockerfile
                parts += [[step.name, step.flags, step.text, step.heredocs] for step in files.dockerfile.steps]
        return digest(parts)

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def rules(self) -> str:
        """A hash of the tests and the time limits."""
        phases = [self._files.config.agent, self._files.config.verifier]
        return digest([*(phase.model_dump() for phase in phases), _hash(self._files.folder / "tests")])

    def _givens(self) -> list[str | None]:
        return [self.query, self.start]


@dataclass(frozen=True)
class TaskFiles:
    """What a task is built and graded from. It is apart from the Task, since its variables may be secret."""

    folder: Path
    config: Config
    options: TerminalOptions
    env: dict[str, str]
    test_env: dict[str, str]
    log_grader: LogGrader | None = None  # in place of a reward file

    @cached_property
    def dockerfile(self) -> Dockerfile:
        """With no steps, for an image that is used as it is. It is read when first asked for, and may be BadInput."""
        base = partial(find_base, folder=self.folder, options=self.options)
        if self._is_built:
            return _dockerfile(self.folder / "environment", base)
        return base(self.config.environment.docker_image or HOST)

    @property
    def has_workdir(self) -> bool:
        """Of its own."""
        return self._is_built or self.config.environment.docker_image not in (None, "", HOST)

    @property
    def users(self) -> bool:
        """Whether its sandbox needs others than root."""
        names_one = any(as_user(phase.user) for phase in (self.config.agent, self.config.verifier))
        return names_one or self._is_built or self.dockerfile.image != HOST

    @property
    def _is_built(self) -> bool:
        return not self.config.environment.docker_image and (self.folder / "environment/Dockerfile").exists()


TaskSet = tuple[list[Task], dict[str, TaskFiles], list[Problem]]


def read_tasks(root: Path, options: TerminalOptions) -> TaskSet:
    """A task that cannot be played is still listed, with a problem and no source."""
    tasks: dict[str, Task] = {}
    found: dict[str, TaskFiles] = {}
    places: dict[str, Path] = {}
    problems = []
    for folder in _folders(root):
        name = folder.name
        try:
            if places.setdefault(name, folder) != folder:
                raise BadInput(f"two folders have this name, which is a task's id: {places[name]} and {folder}")
            tasks[name], found[name] = _read(folder, options)
        except (BadInput, OSError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            problems.append(Problem(task=name, message=cause))
            tasks[name] = Task(id=name, query=f"The task {name} cannot be played.", split=_split(folder))
            found.pop(name, None)
    return list(tasks.values()), found, problems


def _folders(root: Path) -> list[Path]:
    def search(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if (folder / "task.toml").exists() or ((folder / "instruction.md").exists() and (folder / "tests").exists()):
            yield folder
        elif folder.resolve() not in above:
            for child in sorted(folder.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from search(child, (*above, folder.resolve()))

    try:
        folders = list(search(root, ()))
        if not folders:
            raise BadInput(f"{root}: neither it nor a folder in it has a task.toml")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}; give a task's folder, or a folder of them") from None
    return folders


def _split(folder: Path) -> str:
    try:
        return read_config(folder / "task.toml", whole=False).metadata.split
    except BadInput:
        return "train"


def _read(folder: Path, options: TerminalOptions) -> tuple[HarborTask, TaskFiles]:
    toml = folder / "task.toml"
    config = read_config(toml)
    for name, what in _UNSUPPORTED.items():
        if os.access(f"{folder}/{name}", os.F_OK):
            raise BadInput(f"{folder / name}: {what} are not supported")
    query = _CANARY.sub("", read_text(folder / "instruction.md").strip()).strip()
    if not query:
        raise BadInput(f"{folder / 'instruction.md'}: it is empty")
    if not content(folder / "tests" / "test.sh").strip():
        raise BadInput(f"{folder / 'tests' / 'test.sh'}: it is empty")
    environment = config.environment
    source = TaskFiles(
        folder=folder,
        config=config,
        options=options,
        env=resolve(environment.env, options.passed_on, toml),
        test_env=resolve(config.verifier.env, options.passed_on, toml),
    )
    solution = None
    if (folder / "solution" / "solve.sh").exists():
        command = solution_command(folder / "solution", resolve(config.solution.env, {}))  # a run stores it
        solution = (SolutionCall(tool="shell", arguments={"command": command}),)
    task = HarborTask(
        id=folder.name,
        query=query,
        solution=solution,
        split=config.metadata.split,
        tags=config.metadata.labels,
    )
    task._files = source
    return task, source


def _dockerfile(context: Path, base: Callable[[str], Dockerfile]) -> Dockerfile:
    dockerfile = read_dockerfile(context / "Dockerfile", base)
    for step in dockerfile.steps:
        if step.name in ("COPY", "ADD") and not (step.heredocs or step.stage) and "$" not in step.text:
            for pattern in step.words({})[:-1]:
                sources(step, pattern, step.context)
    return dockerfile


def _hash(folder: Path) -> dict[str, object]:
    hashes: dict[str, object] = {}
    for path in files_in(folder):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() and name != "test.sh":
            hashes[name] = path.readlink()
            continue
        with path.open("rb") as file:
            hashes[name] = [hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_mode & 0o100]
    return hashes
