"""A web application in a database world's folder. Each attempt has its own process and rows, which are graded."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import ToolCall
from forkyard.core.rows import Changes
from forkyard.core.tasks import Traits
from forkyard.core.text import hide, hide_addresses
from forkyard.wire.addresses import ALIAS
from forkyard.worlds.browser.actions import TOOLS
from forkyard.worlds.browser.chromium import Chromium
from forkyard.worlds.browser.episode import HASHES, brief
from forkyard.worlds.browser.options import SiteOptions
from forkyard.worlds.browser.window import Site, Window, open_window
from forkyard.worlds.database.backend import CallResult
from forkyard.worlds.database.copies import Copy
from forkyard.worlds.database.host import ToolHost, open_host
from forkyard.worlds.database.settings import read_settings
from forkyard.worlds.database.tasks import DatabaseTask
from forkyard.worlds.database.world import DatabaseInstance, DatabaseWorld, TaskStart


@asynccontextmanager
async def open_application(folder: Path, options: SiteOptions, chromium: Chromium) -> AsyncIterator[DatabaseWorld]:
    settings = read_settings(folder)
    if not settings.server:
        raise BadInput(f"{folder}: world.yaml needs `server`, the command that starts the application on $PORT")
    async with open_host(folder, settings) as host:
        host.use_real_clock()  # the browser has that, and would find every cookie expired
        with suppress(AttemptError):  # each attempt will say why
            async with Copy(host, host.backend.base) as copy:
                await copy.start_web_server()
                await copy.adopt_tables()
        world = _Application(host, folder, options, chromium)
        try:
            yield world
        finally:
            await world.close()


class _Application(DatabaseWorld):
    def __init__(self, host: ToolHost, folder: Path, options: SiteOptions, chromium: Chromium) -> None:
        super().__init__(host, folder, TOOLS)
        self.options, self.chromium = options, chromium
        self.hashes |= host.server_hashes(TOOLS) | HASHES
        self.traits = Traits(
            notes={k: v for k, v in options.notes.items() if k not in ("judged", "split")},
            quick_idle=False,
            free_form=True,
            keys=self.traits.keys,
        )

    @asynccontextmanager
    async def instance(self, task: DatabaseTask, start: TaskStart) -> AsyncIterator[DatabaseInstance]:
        async with _Browsed(self.host, start.origin, start.setup) as copy:
            window = await copy.browse(self.options, self.chromium)
            instance = DatabaseInstance(self, task, start, copy)
            instance.briefing = await brief(window, task.id, task.query, self.briefing.instructions)
            await copy.late_changes()  # what the application writes as it starts is not the agent's doing
            yield instance


class _Browsed(Copy):
    window: Window
    rows_suffice = False

    async def browse(self, options: SiteOptions, chromium: Chromium) -> Window:
        address = f"127.0.0.1:{(await self.start_web_server()).port}"
        site = Site(
            f"http://{address}/{options.start.lstrip('/')}", (address, *options.allow), (f"http://{address}", ALIAS)
        )
        self.window = await self.enter_async_context(open_window(chromium, site))
        return self.window

    async def call(self, call: ToolCall, seed: str) -> CallResult:
        await self.reseed(seed)
        seen = await self.window.act(call)
        text = hide_addresses(hide(seen.text, self.host.secrets))
        return CallResult(seen.model_copy(update={"text": text}), await self.changes(call.arguments))

    async def late_changes(self) -> Changes:
        return await self.changes({})
