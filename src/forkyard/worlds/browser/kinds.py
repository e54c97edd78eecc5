"""`miniwob:` and `browser:`."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.worlds.browser.hosts import check_hosts
from forkyard.worlds.browser.options import MiniwobOptions, SiteOptions
from forkyard.worlds.kinds import KindTraits
from forkyard.worlds.options import need, read_options


@KindTraits(takes_path=False)
@asynccontextmanager
async def open_miniwob(names: Path, given: Mapping[str, str]) -> AsyncIterator[World]:
    """Only the package's pages are used, and none of its Python."""
    options = read_options("miniwob", MiniwobOptions, given)
    need("miniwob", "playwright")
    folder = options.pages
    if not folder:
        need("miniwob", "miniwob")
        folder = str(Path(getattr(find_spec("miniwob"), "origin", "")).with_name("html"))
    from forkyard.worlds.browser.chromium import Chromium
    from forkyard.worlds.browser.miniwob import Miniwob

    async with Chromium(options) as chromium:
        yield Miniwob(
            Path(folder).expanduser().resolve(), "".join(names.parts).replace(",", " ").split(), options, chromium
        )


@asynccontextmanager
async def open_sites(path: Path, given: Mapping[str, str]) -> AsyncIterator[World]:
    """A folder is a web application, and a file holds tasks on live sites."""
    options = read_options("browser", SiteOptions, given)
    try:
        options = options.model_copy(update={"allow": check_hosts(options.allow)})
    except ValueError as error:
        raise BadInput(f"--option allow: {error}") from None
    need("browser", "playwright")
    from forkyard.worlds.browser.application import open_application
    from forkyard.worlds.browser.chromium import Chromium
    from forkyard.worlds.browser.sites import Sites

    async with Chromium(options) as chromium:
        if path.is_dir():
            async with open_application(path, options, chromium) as world:
                yield world
        else:
            yield Sites(path, options, chromium)
