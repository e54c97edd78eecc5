import pytest
from support import SQL_TOOL, rows

from forkyard import check, open_world


@pytest.fixture
def read(request):
    """Check a world that `init` wrote, then query it. `init` has already loaded it on a server of its own."""

    async def read(folder, *queries, checked=True):
        (folder / "tools.py").write_text((folder / "tools.py").read_text() + SQL_TOOL)
        if (folder / "schema.sql").exists():
            with (folder / "world.yaml").open("a") as settings:
                settings.write(f"scratch: {request.getfixturevalue('postgres')}\n")
        async with open_world(folder) as world, world.open(world.tasks[0], 0) as instance:
            if checked:
                assert await check(world) == []
            return [await rows(instance, query) for query in queries]

    return read
