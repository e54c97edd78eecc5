"""The example of ordinary SQLAlchemy tools, on the public Chinook database."""

import os
from pathlib import Path

import pytest
from support import ROOT

from forkyard import check, open_world

SOURCE = os.environ.get("FORKYARD_CHINOOK")


@pytest.mark.slow
@pytest.mark.skipif(not SOURCE, reason="FORKYARD_CHINOOK does not name Chinook_Sqlite.sqlite")
async def test_every_task_is_sound_and_the_source_is_not_written():
    before = Path(SOURCE).read_bytes()
    async with open_world(ROOT / "examples" / "chinook") as world:
        assert (len(world.tasks), await check(world)) == (24, [])
    assert Path(SOURCE).read_bytes() == before
