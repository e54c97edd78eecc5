"""MiniWoB++: small pages that set a task and check it themselves."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from playwright.async_api import Error, Page

from forkyard.core.episodes import Check, Step, Verdict
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.protocols import Judge
from forkyard.core.records import digest, suggest
from forkyard.core.tasks import Problem, SolutionCall, Task, Traits
from forkyard.worlds.browser.chromium import Chromium, cause_of
from forkyard.worlds.browser.episode import HASHES, BrowserInstance, brief
from forkyard.worlds.browser.options import MiniwobOptions
from forkyard.worlds.browser.window import Site, open_window

Solution = Sequence[SolutionCall] | None
# The longest delay that a timer takes is about 24 days. The panel of scores and seconds left is no part of the task.
_START = """async seed => {
    if (document.readyState != "complete") await new Promise(done => addEventListener("load", done));
    Math.seedrandom(seed);
    core.EPISODE_MAX_TIME = 2e9;
    core.startEpisodeReal();
    for (const id of ["reward-display", "click-canvas"]) document.getElementById(id).style.display = "none";
    while (!WOB_TASK_READY) await new Promise(done => setTimeout(done, 20));
    const said = core.getUtterance();
    return said.utterance ?? said;
}"""
_EXPERTS = Path(__file__).with_name("miniwob_experts.js").read_text(encoding="utf-8")


class PageTask(Task):
    """Its `query` only names it. The page words the request, once it is loaded."""

    page: str
    seed: int

    _solve: Callable[["PageTask"], Awaitable[Solution]]

    async def reference(self) -> Solution:
        return await self._solve(self)


class Miniwob:
    problems: Sequence[Problem] = ()

    def __init__(self, folder: Path, names: Sequence[str], options: MiniwobOptions, chromium: Chromium) -> None:
        self.folder = folder / "miniwob"
        self.options = options
        self.chromium = chromium
        known = sorted(page.stem for page in self.folder.glob("*.html"))
        if not known:
            raise BadInput(f"{folder}: no MiniWoB++ page is in its `miniwob` folder")
        unknown = [name for name in names if name not in known]
        if unknown:
            raise BadInput(f"MiniWoB++ has no page {unknown[0]!r}{suggest(unknown[0], known)}")
        pages = list(dict.fromkeys(names)) or known
        self.tasks = [self._task(page, seed) for page in pages for seed in range(options.seeds)]
        self.hashes = HASHES | {"pages": digest([(self.folder / f"{page}.html").read_bytes() for page in pages])}
        notes = {name: value for name, value in options.notes.items() if name not in ("seeds", "pages")}
        self.traits = Traits(notes=notes, quick_idle=False, free_form=True)
        self._solutions = dict[str, Solution]()

    def _task(self, page: str, seed: int) -> PageTask:
        id = f"{page}.{seed}"
        split = "test" if seed % 5 == 4 else "train"
        task = PageTask.model_validate(
            {"id": id, "query": f"MiniWoB++ {id}", "page": page, "seed": seed, "split": split, "tags": [page]}
        )
        task._solve = self._solve
        return task

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[BrowserInstance]:
        """A task is the same page at every attempt. No host is allowed, so the agent cannot leave it."""
        assert isinstance(task, PageTask)
        async with open_window(self.chromium, Site((self.folder / f"{task.page}.html").as_uri())) as window:
            page = window.page
            briefing = await brief(window, task.id, await _ask(page, _START, str(task.seed)))
            await self.chromium.prepare(())

            async def is_over() -> bool:
                return page.is_closed() or bool(await _ask(page, "window.WOB_DONE_GLOBAL"))

            async def grade(steps: Sequence[Step], judge: Judge | None) -> Verdict:
                reward = 0 if page.is_closed() else await _ask(page, "window.WOB_RAW_REWARD_GLOBAL") or 0
                won = reward >= self.options.threshold - 1e-9
                return Verdict(
                    checks=(
                        Check(kind="page", subject="the page's own check", passed=won, reason=f"reward {reward:g}"),
                    )
                )

            yield BrowserInstance(briefing, window, partial(self.open, task, seed), grade, is_over)

    async def _solve(self, task: PageTask) -> Solution:
        if task.id not in self._solutions:
            async with self.open(task, 0) as attempt:
                calls = await _ask(attempt.window.page, _EXPERTS, task.page)
            self._solutions[task.id] = calls and tuple(
                SolutionCall(tool=tool, arguments=given) for tool, given in calls
            )
        return self._solutions[task.id]


async def _ask(page: Page, script: str, argument: object = None) -> Any:
    try:
        return await page.evaluate(script, argument)
    except Error as error:
        raise AttemptError(f"the MiniWoB++ page failed: {cause_of(error)}") from None
