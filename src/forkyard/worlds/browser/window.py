"""One episode's tabs: acting on them, showing them, and telling the site's faults from the agent's."""

import asyncio
import base64
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Dialog, Error, Page, Request, Response
from playwright.async_api import TimeoutError as PageTimeout

from forkyard.core.episodes import Observation
from forkyard.core.errors import AttemptError, ToolError
from forkyard.core.messages import ToolCall
from forkyard.core.text import encodable, shorten
from forkyard.wire.addresses import is_loopback
from forkyard.worlds.browser import hosts
from forkyard.worlds.browser.actions import Done, Wait, read_call
from forkyard.worlds.browser.chromium import Chromium, cause_of
from forkyard.worlds.browser.options import BrowserOptions

_DOWN = (502, 503, 504)
_QUIET, _BUSIEST = 0.06, 3  # seconds without a request that count as settled, and the longest wait for those
_TREE = 20_000  # characters
_BOX = re.compile(r"\[box=(-?\d+),(-?\d+),(\d+),(\d+)\]")


class Site(NamedTuple):
    start: str
    hosts: tuple[str, ...] = ()
    alias: tuple[str, str] = ("", "")  # an address that differs in each attempt, and what the agent sees in its place

    def resolve(self, typed: str, current: str) -> str:
        """The address that the agent means. A path is on the current page's site, and a bare word is a host."""
        start = urlsplit(self.start)
        (real, shown) = map(urlsplit, self.alias)
        if typed.startswith(("/", "./", "../", "?", "#")):
            on_site = current.startswith("http") and hosts.allows(self.hosts, current)
            typed = urljoin(current if on_site else self.start, typed)
        parts = urlsplit(typed if re.match(r"[A-Za-z][\w+.-]*://", typed) else f"//{typed}")
        if shown.netloc and parts.netloc.lower() == shown.netloc:
            parts = parts._replace(scheme=real.scheme, netloc=real.netloc)
        elif not parts.scheme:
            usual = "http" if is_loopback(parts.hostname or "") else "https"
            parts = parts._replace(scheme=start.scheme if parts.netloc.lower() == start.netloc.lower() else usual)
        return parts.geturl()


@asynccontextmanager
async def open_window(chromium: Chromium, site: Site) -> AsyncIterator["Window"]:
    async with chromium.blank_page(site.hosts) as page:
        window = Window(page, site, chromium.options)
        await window.expect_up(page)
        yield window


def _orphaned(request: Request) -> bool:
    """Nothing announces its end, once its tab or frame is gone."""
    try:
        return request.frame.is_detached() or request.frame.page.is_closed()
    except Error:  # it is a worker's, or opens a tab
        return False


def _centre(box: re.Match[str]) -> str:
    """As a call takes it, so that a model without eyes has only to copy it."""
    left, top, width, height = map(int, box.groups())
    return f"at [{left + (width + 1) // 2}, {top + (height + 1) // 2}]"


class Window:
    def __init__(self, page: Page, site: Site, options: BrowserOptions) -> None:
        self.page = page
        self.context = page.context
        self.site = site
        self.options = options
        self._notes = list[str]()
        self._requests = set[Request]()
        self._busy = 0.0
        self._watched = set[Page]()
        self._tab_expected = False  # a page has asked for one, and neither it nor its request has come yet
        self._trouble: str | None = None  # a page did not load since the last look
        self.context.on("page", self._opened)
        self.context.on("dialog", self._dialog)
        self.context.on("request", self._began)
        self.context.on("response", self._answered)
        self.context.on("requestfinished", self._ended)
        self.context.on("requestfailed", self._ended)

    @property
    def tabs(self) -> list[Page]:
        return self.context.pages

    def inside(self, point: list[float]) -> tuple[float, float]:
        if not (0 <= point[0] < self.options.width and 0 <= point[1] < self.options.height):
            raise ToolError(f"the point is outside the window, which is {self.options.width} by {self.options.height}")
        return point[0], point[1]

    async def visit(self, typed: str) -> None:
        try:
            url = self.site.resolve(typed.strip(), self.page.url)
            fit = urlsplit(url).scheme in ("http", "https") and hosts.allows(self.site.hosts, url)
        except ValueError:
            raise ToolError("that is not an address") from None
        if not fit:
            raise ToolError(hosts.REFUSAL)
        try:
            await self.page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            self._trouble = cause_of(error)
            if isinstance(error, PageTimeout):
                await self._stop_loading()
            raise ToolError(f"the address does not open: {self._trouble}") from None

    async def back(self) -> None:
        session = await self.context.new_cdp_session(self.page)
        history = await session.send("Page.getNavigationHistory")
        if all(entry["url"] == "about:blank" for entry in history["entries"][: history["currentIndex"]]):
            raise ToolError("there is no page before this one")
        try:
            await self.page.go_back(wait_until="commit")
        except Error as error:
            self._trouble = cause_of(error)

    async def expect_up(self, page: Page) -> None:
        """Open the task's first page, which the agent did not choose."""
        try:
            response = await page.goto(self.site.start, wait_until="domcontentloaded")
        except Error as error:
            raise AttemptError(f"the site is down: {self._aliased(cause_of(error))}") from None
        if response and (response.status >= 500 or response.status == 429):
            raise AttemptError(f"the site is down: its first page answers {response.status}")
        if urlsplit(page.url).scheme != "file" and not hosts.allows(self.site.hosts, page.url):
            raise AttemptError(f"the site leads to {urlsplit(page.url).netloc}, which is not on the allow-list")

    async def act(self, call: ToolCall) -> Observation:
        try:
            act = read_call(call)
            if isinstance(act, Done):
                return Observation(direct=act.response, ended_by="agent")
            waiting = act.seconds if isinstance(act, Wait) else 0
            # A script that never yields would hold the pointer and the keyboard for ever.
            await asyncio.wait_for(act.do(self), 2 * self.options.timeout + waiting)
        except ToolError as error:
            return (await self.look(f"Error: {str(error).rstrip('.')}.")).model_copy(update={"rejected": True})
        except (Error, TimeoutError) as error:
            if not (self.page.is_closed() and self.tabs) and "context was destroyed" not in str(error):
                raise AttemptError(
                    f"the browser failed at {call.name}: {shorten(str(error)) or 'it timed out'}"
                ) from None
        self._busy = time.monotonic()
        return await self.look()

    async def look(self, feedback: str = "") -> Observation:
        """The page, once it has settled."""
        for retries in (2, 1, 0):
            try:
                await self._settle()
                return await asyncio.wait_for(self._shown(feedback), 2 * self.options.timeout)
            except (Error, TimeoutError) as error:  # most often, the page was replaced meanwhile
                if not retries or isinstance(error, TimeoutError):
                    raise AttemptError(f"the page cannot be shown: {shorten(str(error)) or 'it hangs'}") from None
        raise AssertionError

    async def _settle(self) -> None:
        began = time.monotonic()
        while (now := time.monotonic()) - began < self.options.timeout:
            self._requests = {request for request in self._requests if not _orphaned(request)}
            loading = any(request.is_navigation_request() for request in self._requests)
            active = self._requests or self._tab_expected or now - self._busy < _QUIET
            if not loading and (now - began > _BUSIEST or not active):
                break
            await asyncio.sleep(0.01)
        else:
            self._trouble = "a page does not load"
            self._notes.append("A page did not load in time, and was stopped.")
            await self._stop_loading()
        self._tab_expected = False
        for tab in self.tabs:
            if not tab.url:  # opened for a download: it never gets a document to show
                await tab.close()
        if self._trouble and self.site.hosts:  # whose fault it is shows on the first page
            current = self.page
            probe = await self.context.new_page()
            await self.expect_up(probe)
            await probe.close()
            self.page = current
            self._trouble = None
        if self.page.is_closed():
            self.page = self.tabs[-1] if self.tabs else await self.context.new_page()

    async def _stop_loading(self) -> None:
        """A tab cannot be shown while it waits for its next page."""
        for tab in self.tabs:
            await (await self.context.new_cdp_session(tab)).send("Page.stopLoading")
        self._requests.clear()

    async def _shown(self, feedback: str) -> Observation:
        page = self.page
        await self._watch_for_tabs(page)
        lines = [feedback, *self._notes[:5]]
        lines.append(f"Window: {self.options.width} by {self.options.height}.")
        tabs = self.tabs
        titles, shots = await asyncio.gather(asyncio.gather(*(tab.title() for tab in tabs)), self._screenshots(page))
        for number, (tab, title) in enumerate(zip(tabs, titles, strict=True)):
            address = "" if tab.url.startswith("file:") else shorten(tab.url)
            mark = " (current)" if tab is page else ""
            lines.append(f"Tab {number}{mark}: {shorten(title, 100)} {address}".strip())
        if self.options.tree:
            tree = await page.aria_snapshot(boxes=True)
            lines.append(shorten(_BOX.sub(_centre, tree) if self.options.tree == "points" else tree, _TREE))
        self._notes.clear()
        text = encodable(self._aliased("\n".join(filter(None, lines))))
        return Observation(text=text, images=shots)

    async def _watch_for_tabs(self, page: Page) -> None:
        """Chromium says during the click that a tab will open. Playwright says so only once it has started."""
        if page not in self._watched:
            session = await self.context.new_cdp_session(page)
            session.on("Page.windowOpen", self._expect_tab)
            await session.send("Page.enable")
            self._watched.add(page)

    async def _screenshots(self, page: Page) -> tuple[str, ...]:
        if not self.options.screenshots:
            return ()
        return (f"data:image/png;base64,{base64.b64encode(await page.screenshot()).decode()}",)

    def _aliased(self, text: str) -> str:
        return text.replace(*self.site.alias)

    def _expect_tab(self, _event: object) -> None:
        self._tab_expected = True

    def _opened(self, page: Page) -> None:
        self._tab_expected = False
        self.page = page
        self._busy = time.monotonic()

    async def _dialog(self, dialog: Dialog) -> None:
        self._notes.append(f"A dialog was accepted: {shorten(dialog.message)}")
        with suppress(Error):
            await dialog.accept(dialog.default_value)

    def _began(self, request: Request) -> None:
        if request.is_navigation_request():
            self._tab_expected = False
        if not request.url.startswith("file:") or request.is_navigation_request():
            self._requests.add(request)

    def _answered(self, response: Response) -> None:
        if response.status in _DOWN and hosts.allows(self.site.hosts, response.url):
            self._trouble = f"it answers {response.status}"

    def _ended(self, request: Request) -> None:
        if request in self._requests and not request.url.startswith("file:"):
            self._busy = time.monotonic()
        self._requests.discard(request)
        if request.failure and "ABORTED" not in request.failure and request.url.startswith("http"):
            if hosts.allows(self.site.hosts, request.url):
                own = (
                    request.is_navigation_request() or urlsplit(request.url).netloc == urlsplit(self.site.start).netloc
                )
                self._trouble = request.failure if own else self._trouble
            elif request.is_navigation_request() and request.frame.parent_frame is None:
                self._notes.append(hosts.REFUSAL)
