"""A task's tests as text, from which to tell what they run and where they look."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from forkyard.worlds.harbor.scripts import content, files_in
from forkyard.worlds.harbor.tasks import TaskFiles

LARGEST = 1 << 20  # a file past this is data


@dataclass(frozen=True)
class Suite:
    script: str  # test.sh
    text: str  # every file, and the variables
    names: frozenset[str]  # of the files
    env: Mapping[str, str]

    @property
    def modules(self) -> set[str]:
        return {name.removesuffix(".py") for name in self.names if name.endswith(".py")}

    def installs(self, installer: str = r"\w+") -> set[str]:
        """The words that follow `install` in test.sh, among which are the packages that it installs."""
        lines = re.findall(rf"\b{installer}(?: +-\S+)* +install\b((?:\\\n|[^\n;&|])*)", self.script)
        return {word.lower() for line in lines for word in re.findall(r"(?<![\w./-])[A-Za-z][\w-]*", line)}


def read_suite(source: TaskFiles, env: Mapping[str, str]) -> Suite:
    """`env` has the task's variables, which the tests get too."""
    tests = source.folder / "tests"
    env = {**env, **source.test_env}
    paths = [path for path in files_in(tests) if path.is_file()]
    texts = [content(path).decode(errors="replace") for path in paths if path.stat().st_size <= LARGEST]
    script = content(tests / "test.sh").decode(errors="replace")
    return Suite(script, "\n".join([*texts, *env.values()]), frozenset(path.name for path in paths), env)


def has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-]|\.\w)", text))
