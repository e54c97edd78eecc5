import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from forkyard import compare

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def script():
    """A block with a title is a file to write, and the others are commands."""
    blocks = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', PAGE.read_text(), re.MULTILINE | re.DOTALL)
    assert all(language == "sh" or file for language, file, _ in blocks)
    return "".join(f"cat > {file} <<'FILE'\n{text}FILE\n" if file else text for _, file, text in blocks)


@pytest.mark.slow
def test_the_tutorial_ends_in_a_clear_gain_on_held_out_tasks(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-exc", script()], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    [pairing] = compare(tmp_path / "runs" / "before", tmp_path / "runs" / "after").comparisons
    assert pairing.tasks == 20 and pairing.interval[0] > 0, done.stdout
    assert "works now" in (tmp_path / "before.html").read_text()
