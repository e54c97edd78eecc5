import os
import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

from forkyard import BadInput
from forkyard.files.writing import append_text, write_text, writing


@contextmanager
def room_for(size):
    """Writes past it fail, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def earlier(tmp_path):
    (path := tmp_path / "report").write_text("earlier\n")
    return path


@pytest.mark.parametrize("write", [write_text, append_text])
def test_a_write_that_does_not_fit_leaves_the_earlier_file(earlier, write):
    with pytest.raises(BadInput, match="report: File too large"), room_for(100):
        write(earlier, "x" * 1000)
    assert earlier.read_text() == "earlier\n"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_an_interrupted_write_leaves_the_earlier_file(earlier):
    def parts():
        yield "x" * 100_000
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_text(earlier, parts())
    assert [path.read_text() for path in earlier.parent.iterdir()] == ["earlier\n"]


def test_two_writers_do_not_mix(earlier):
    with writing(earlier) as file:
        file.write(b"slow")
        write_text(earlier, "the quick one")
    assert earlier.read_text() == "slow"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_permissions_are_kept_from_the_first_byte(earlier, mode):
    earlier.chmod(mode)
    with writing(earlier) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(earlier.stat().st_mode) == mode


def test_a_new_file_has_the_usual_permissions_and_may_have_the_longest_name(earlier):
    write_text(new := earlier.parent / "new" / ("n" * 255), "")
    assert new.stat().st_mode == earlier.stat().st_mode


@pytest.mark.parametrize("name", ["report", "not yet"])
def test_a_link_is_written_through(earlier, name):
    (link := earlier.with_name("link")).symlink_to(name)
    write_text(link, "new")
    assert link.is_symlink() and earlier.with_name(name).read_text() == "new"


def test_a_named_pipe_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "new")
        assert reader.read() == "new" and pipe.is_fifo()


def test_an_open_descriptor_is_added_to(earlier):
    with earlier.open("a") as log:
        write_text(Path(f"/dev/fd/{log.fileno()}"), "new\n")
        log.write("later\n")
    assert earlier.read_text() == "earlier\nnew\nlater\n"


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "Is a directory"), ("report/a", "Not a directory"), ("loop", "links")]
)
def test_a_path_that_cannot_be_a_file_is_refused(earlier, name, cause):
    earlier.with_name("loop").symlink_to("loop")
    with pytest.raises(BadInput, match=cause):
        write_text(earlier.parent / name, "new")
