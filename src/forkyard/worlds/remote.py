"""A world that a service offers, as a World."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from urllib.parse import quote

from pydantic import BaseModel

from forkyard.core.episodes import Action, Observation, Step, Verdict
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Judge
from forkyard.core.tasks import Problem, SolutionCall, Task
from forkyard.wire import schemas
from forkyard.wire.client import LEASE, Gone, ServiceClient


@asynccontextmanager
async def open_served(address: str, options: Mapping[str, str]) -> AsyncIterator["RemoteWorld"]:
    """ADDRESS/worlds/NAME, or the address alone if the service has one world."""
    root, _, name = address.rstrip("/").partition("/worlds/")
    client = ServiceClient(root)
    episodes = set[str]()
    if options:
        raise BadInput(f"{address}: a served world takes no option; give them to `forkyard serve`")
    async with client.renewing(lambda: episodes):
        try:
            names = (await client.call("GET", "/worlds"))["worlds"]
        except (Gone, KeyError):
            raise BadInput(f"{root} is not a Forkyard service") from None
        if name not in names and (name or len(names) != 1):
            offered = ", ".join(f"{root}/worlds/{one}" for one in names) or "none; start it with --world"
            raise BadInput(f"{address} names no world. The service has: {offered}")
        record = schemas.WorldRecord.model_validate(await client.call("GET", f"/worlds/{quote(name or names[0])}"))
        yield RemoteWorld(client, record, episodes)


class RemoteWorld:
    def __init__(self, client: ServiceClient, record: schemas.WorldRecord, episodes: set[str]) -> None:
        self.client = client
        self.name = record.name
        self.episodes = episodes
        self.tasks = record.tasks
        self.problems = record.problems
        self.hashes = record.hashes
        self.traits = record.traits
        self.path = f"/worlds/{quote(self.name)}"
        self.adopted = set[str]()
        for task in self.tasks:
            task._solve = partial(self._solve, task.id)

    async def _solve(self, task: str) -> Sequence[SolutionCall] | None:
        reply = await self.client.call("GET", f"{self.path}/solution?task={quote(task, safe='')}")
        return schemas.Solution.model_validate(reply).calls

    async def adopt(self, tasks: Sequence[Task]) -> tuple[Sequence[Task], Sequence[Problem]]:
        """The service keeps none of them, so each goes with every episode of it."""
        reply = await self.client.call("POST", f"{self.path}/tasks", schemas.NewTasks(tasks=list(tasks)))
        record = schemas.WorldRecord.model_validate(reply)
        for task in record.tasks:
            task._solve = Task(id=task.id, query=task.query).reference
            self.adopted.add(task.digest)
        return record.tasks, record.problems

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager["RemoteInstance"]:
        body = schemas.NewEpisode(task=task.id, seed=seed, digest=task.digest, lease_seconds=LEASE)
        if task.digest in self.adopted:
            body.definition = Task(**task.model_dump(include=set(Task.model_fields)))
        return self.opened(f"{self.path}/episodes", body, 0)

    @asynccontextmanager
    async def opened(self, path: str, body: BaseModel, position: int) -> AsyncIterator["RemoteInstance"]:
        made = await self.client.make(path, body, lambda made: self.client.delete(f"/episodes/{made['episode_id']}"))
        instance = RemoteInstance(self, schemas.EpisodeRecord.model_validate(made), position)
        self.episodes.add(instance.path)
        try:
            yield instance
        finally:
            self.episodes.discard(instance.path)
            await self.client.delete(instance.path)


class RemoteInstance:
    def __init__(self, world: RemoteWorld, record: schemas.EpisodeRecord, position: int) -> None:
        self._world = world
        self._call = world.client.call
        self._position = position
        self.path = f"/episodes/{record.episode_id}"
        self.briefing = record.briefing
        self.history = record.history

    async def step(self, action: Action) -> Observation:
        body = schemas.NewStep(action=action, position=self._position)
        stepped = schemas.Stepped.model_validate(await self._call("POST", f"{self.path}/step", body))
        self._position += 1
        self.history += stepped.exchanges
        if stepped.observation.new_tools:
            tools = (*self.briefing.tools, *stepped.observation.new_tools)
            self.briefing = self.briefing.model_copy(update={"tools": tools})
        return stepped.observation

    def fork(self) -> AbstractAsyncContextManager["RemoteInstance"]:
        return self._world.opened(f"{self.path}/fork", schemas.NewFork(lease_seconds=LEASE), self._position)

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        """The judge stays here, with its key: the service sends its questions back."""
        reply = await self._call("POST", f"{self.path}/grade", schemas.Grading(steps=list(steps), judge=bool(judge)))
        while (graded := schemas.Graded.model_validate(reply)).verdict is None:
            asked = graded.question
            assert asked is not None and judge is not None
            asking = judge.ask(asked.question, asked.text) if asked.kind == "ask" else judge.complete(asked.messages)
            # Sent twice, it would answer the next question.
            reply = await self._call(
                "POST", f"{self.path}/answer", schemas.JudgeAnswer(answer=await asking), patience=0
            )
        return graded.verdict
