"""cache."""

from typing import Annotated

from typer import Option


def cache(clear: Annotated[bool, Option("--clear", help="Remove all that no run is using.")] = False) -> None:
    """Show the room that pulled images and builds take."""
    import asyncio

    from forkyard.cli.output import draw
    from forkyard.reporting.blocks import Table
    from forkyard.sandbox.bubblewrap import cache
    from forkyard.sandbox.guard import cache_folder

    limit = cache.size_limit()
    if clear:
        asyncio.run(cache.trim(0))
    sizes, rows = asyncio.run(cache.sizes()), []
    for kind, title in {cache.IMAGES: "Images", cache.BUILDS: "Steps of builds"}.items():
        own = [size for entry, size in sizes.items() if entry.parent.name == kind]
        rows.append([title, str(len(own)), f"{sum(own) / 2**30:.2f} GB"])
    draw([Table(["Kept", "Count", "Size"], rows), f"They are in {cache_folder()}, up to {limit / 2**30:g} GB."])
