import ast
from collections import defaultdict
from pathlib import Path

import forkyard

# `sync` mirrors the async classes on purpose, and ThinkingBox's tests import its own names from `inside/`.
MIRRORS = ("sync.py", "worlds/thinkingbox/inside/", "worlds/bundled/")


def test_no_class_name_has_two_meanings():
    root, homes = Path(forkyard.__file__).parent, defaultdict(list)
    for file in root.rglob("*.py"):
        place = file.relative_to(root).as_posix()
        if not place.startswith(MIRRORS):
            for node in ast.parse(file.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    homes[node.name].append(place)
    assert len(homes) > 100
    assert {name: places for name, places in homes.items() if len(places) > 1} == {}
