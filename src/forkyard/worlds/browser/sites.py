"""Tasks on live sites, as WebVoyager writes them. A judge reads the answer beside the last screenshots."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from forkyard import prompts
from forkyard.core.episodes import Briefing, Check, Reply, Step, Verdict
from forkyard.core.errors import BadInput
from forkyard.core.messages import Message
from forkyard.core.protocols import Judge
from forkyard.core.reasoning import speech
from forkyard.core.records import explain
from forkyard.core.tasks import Problem, SolutionCall, Task, Traits
from forkyard.files.records import json_records
from forkyard.models.judge import read_answer, unreadable
from forkyard.worlds.browser.chromium import Chromium
from forkyard.worlds.browser.episode import HASHES, BrowserInstance, brief
from forkyard.worlds.browser.hosts import check_hosts, hosts_of
from forkyard.worlds.browser.options import SiteOptions, Words
from forkyard.worlds.browser.window import Site, open_window

_SUBJECT = "the judge finds the task done"


class _Line(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    """Other keys are ignored."""

    id: str = Field(min_length=1)
    ques: str = Field(min_length=1)
    web: str
    web_name: str | None = None
    allow: Words = ()
    split: str | None = None
    solution: tuple[SolutionCall, ...] | None = None


class SiteTask(Task):
    start: str
    hosts: tuple[str, ...]

    @property
    def needs_judge(self) -> bool:
        return True

    def _givens(self) -> list[str | None]:
        return [self.query, self.start]


class Sites:
    def __init__(self, path: Path, options: SiteOptions, chromium: Chromium) -> None:
        self.options, self.chromium = options, chromium
        self.tasks = list[SiteTask]()
        self.problems = list[Problem]()
        seen = set[str]()
        for place, record in json_records(path):
            try:
                line = _Line.model_validate(record)
                hosts = (*hosts_of(line.web), *check_hosts(line.allow))
            except ValueError as error:
                raise BadInput(f"{place}: {explain(error) if isinstance(error, ValidationError) else error}") from None
            fields = {
                "id": line.id,
                "query": line.ques,
                "start": line.web,
                "hosts": hosts,
                "solution": line.solution,
                "split": line.split or options.split,
                "tags": (line.web_name,) if line.web_name else (),
            }
            self.tasks.append(SiteTask.model_validate(fields))
            if line.id in seen:
                self.problems.append(Problem(task=line.id, message="duplicate id: another task has the same one"))
            seen.add(line.id)
        if not self.tasks:
            raise BadInput(f"{path}: there are no tasks")
        self.hashes = HASHES | {"the judge's prompt": prompts.fingerprint("screens")}
        self.traits = Traits(
            notes={k: v for k, v in options.notes.items() if k not in ("start", "split")},
            quick_idle=False,
            free_form=True,
        )

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[BrowserInstance]:
        assert isinstance(task, SiteTask)
        hosts = (*task.hosts, *self.options.allow)
        async with open_window(self.chromium, Site(task.start, hosts)) as window:
            briefing = await brief(window, task.id, task.query)
            await self.chromium.prepare(hosts)
            yield BrowserInstance(
                briefing, window, partial(self.open, task, seed), partial(self._grade, task, briefing)
            )

    async def _grade(self, task: Task, briefing: Briefing, steps: Sequence[Step], judge: Judge | None) -> Verdict:
        said = (step.action.text if isinstance(step.action, Reply) else step.observation.direct for step in steps[::-1])
        answer = next(filter(None, (speech(text).strip() for text in said)), None)
        if not answer:
            return Verdict(checks=(Check(kind="answer", subject="the agent gives an answer", passed=False),))
        seen = [
            Message(role="user", content=briefing.query, images=briefing.images),
            *(s.observation.answering(s.action) for s in steps),
        ]
        shots = [image for message in seen for image in message.images][-self.options.judged :]
        page = next(message.content for message in seen[::-1] if "Window: " in message.content)
        record = json.dumps({"task": task.query, "answer": answer, "last page": page}, ensure_ascii=False, indent=1)
        asked = [
            Message(role="system", content=prompts.source("screens")),
            Message(role="user", content=record, images=tuple(shots)),
        ]
        reply = await judge.complete(asked) if judge else None
        if reply is None:
            return Verdict(checks=(Check(kind="judge", subject=_SUBJECT, passed=None),))
        found = read_answer(reply, record)
        if found is None:
            raise unreadable(reply)
        return Verdict(checks=(Check(kind="judge", subject=_SUBJECT, passed=found.passed, reason=found.reason),))
