"""One Chromium for all the episodes of a world. Each gets a context of its own, which shares no cookie or storage."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from playwright.async_api import Browser, Error, Page, Playwright, async_playwright

from forkyard.core.errors import AttemptError, PermanentError
from forkyard.core.text import shorten
from forkyard.processes.environment import minimal_environment
from forkyard.worlds.browser.hosts import bypass, refusing_proxy
from forkyard.worlds.browser.options import BrowserOptions

# The headless shell comes first: the full browser builds a window for each context, which triples its cost.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_FLAGS = ["--disable-quic", "--force-webrtc-ip-handling-policy=disable_non_proxied_udp", "--disable-smooth-scrolling"]
_FLAGS += ["--disable-gpu"]


def cause_of(error: Error) -> str:
    return shorten(error.message.splitlines()[0].partition(": ")[2] or error.message)


class Chromium(AsyncExitStack):
    """It starts when it is first needed, and again if it has crashed."""

    def __init__(self, options: BrowserOptions) -> None:
        super().__init__()
        self.options = options
        self._starting = asyncio.Lock()
        self._opening = asyncio.Semaphore(os.cpu_count() or 1)  # or a crowd of pages would all load too slowly
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._spare: dict[tuple[str, ...], asyncio.Task[Page]] = {}  # one, by its allow-list

    async def launched(self) -> Browser:
        async with self._starting:
            if self._driver is None:
                self._proxy = await self.enter_async_context(refusing_proxy())
                self._driver = await self.enter_async_context(async_playwright())
                self.push_async_callback(self._stop)
            if self._browser is None or not self._browser.is_connected():
                self._spare.clear()
                try:
                    self._browser = await self._driver.chromium.launch(
                        executable_path=self.options.chromium or next(filter(None, map(shutil.which, _NAMES)), None),
                        args=_FLAGS,
                        env={**minimal_environment(["HOME"])},
                        proxy={"server": self._proxy, "bypass": bypass(())},
                        chromium_sandbox=self.options.sandbox and os.geteuid() != 0,
                    )
                except Error as error:
                    raise PermanentError(
                        f"Chromium does not start: {cause_of(error)}. Install it, or name it with -o chromium=PATH; "
                        "where the system refuses its sandbox, add -o sandbox=false"
                    ) from None
            return self._browser

    @asynccontextmanager
    async def blank_page(self, hosts: Sequence[str]) -> AsyncIterator[Page]:
        """Most of a start is a new context's processes, so `prepare` makes one ahead."""
        try:
            await self.launched()
            page = await (self._spare.pop(tuple(hosts), None) or self._new(hosts))
        except Error as error:
            raise AttemptError(f"Chromium opens no page: {cause_of(error)}") from None
        try:
            yield page
        finally:
            with suppress(Error):
                await page.context.close()

    async def prepare(self, hosts: Sequence[str]) -> None:
        if tuple(hosts) not in self._spare:
            stale = self._spare
            self._spare = {tuple(hosts): asyncio.create_task(self._new(hosts))}
            for spare in stale.values():
                with suppress(Error):
                    await (await spare).context.close()

    async def _new(self, hosts: Sequence[str]) -> Page:
        assert self._browser is not None
        async with self._opening:
            context = await self._browser.new_context(
                viewport={"width": self.options.width, "height": self.options.height},
                proxy={"server": self._proxy, "bypass": bypass(hosts)},
                accept_downloads=False,
                locale="en-US",
                timezone_id="UTC",
            )
            context.set_default_timeout(self.options.timeout * 1000)
            return await context.new_page()

    async def _stop(self) -> None:
        await asyncio.gather(*self._spare.values(), return_exceptions=True)
        if self._browser:
            with suppress(Error):
                await self._browser.close()
