"""One attempt in a browser, whatever grades it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.protocols import Judge
from forkyard.core.records import digest
from forkyard.worlds.browser.actions import TOOLS
from forkyard.worlds.browser.window import Window
from forkyard.worlds.replay import replay

INSTRUCTIONS = Path(__file__).with_name("instructions.md").read_text(encoding="utf-8").strip()
HASHES = {"instructions": digest([INSTRUCTIONS, [tool.model_dump() for tool in TOOLS]])}


async def brief(window: Window, task: str, query: str, policy: str = "") -> Briefing:
    first = await window.look()
    return Briefing(
        task=task,
        instructions=f"{INSTRUCTIONS}\n\n{policy}".strip(),
        tools=TOOLS,
        query=f"{query}\n\n{first.text}",
        images=first.images,
        keep_images=window.options.screenshots,
    )


@dataclass
class BrowserInstance:
    briefing: Briefing
    window: Window
    reopen: Callable[[], AbstractAsyncContextManager["BrowserInstance"]]
    grader: Callable[[Sequence[Step], Judge | None], Awaitable[Verdict]]
    is_over: Callable[[], Awaitable[bool]] | None = None  # by the page's own word
    history: list[Exchange] = field(default_factory=list)

    async def step(self, action: Action) -> Observation:
        if isinstance(action, Reply):
            observation = Observation(ended_by="agent", answerable=True)
        elif self.is_over and await self.is_over():
            observation = Observation(text="The task is over.", rejected=True, ended_by="world")
        else:
            observation = await self.window.act(action)
            if self.is_over and await self.is_over():
                observation = Observation(text="The task is over.", ended_by="world")
        self.history.append(Exchange(action=action, observation=observation))
        return observation

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["BrowserInstance"]:
        """A page's memory cannot be copied, so the actions are repeated. A live site hears them again."""
        history = list(self.history)
        async with self.reopen() as child:
            await replay(child, history)
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        return await self.grader(steps, judge)
