import json
import subprocess
import sys
from pathlib import Path


def test_the_site_builds_and_its_search_finds_what_the_code_documents(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    entries = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    found = {entry["location"]: entry["text"] for entry in entries}
    assert "--fail-on-regression" in found["options.html#compare"]
    assert "max_steps" in found["api.html#plan"]
    assert "pass^k" in found["concepts.html#glossary"]
