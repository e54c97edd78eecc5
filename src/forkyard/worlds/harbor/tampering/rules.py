"""Which changed paths could replace or configure what the tests run."""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from forkyard.sandbox.changes import FOLDER, LINK
from forkyard.worlds.harbor.suite import has_word
from forkyard.worlds.harbor.tampering import make, settings
from forkyard.worlds.harbor.tampering.baseline import IMPORTED, LIBRARY, Baseline, hops
from forkyard.worlds.harbor.tampering.reach import is_code

TESTS, PYTEST, PATH_FILES, INSTALLERS = "tests", "pytest's settings", "path files", "installers' settings"
JUDGES = "the files that judge the work"
_TEST_FILE = re.compile(
    r".*/(test[^/]*\.py|test\.sh|run[_-]?tests?(\.\w+)?|test/__init__\.py"
    r"|[^/]*[._](test|spec)\.(py|go|rb|sh|[cm]?[jt]sx?))"
)
_TEST_FOLDER = re.compile(r".*/(tests|__tests__)/.*")
_GIVEN_TEST = re.compile(
    r"(/src)?/(test|testing|spec)/.*|.*/((testdata|__snapshots__)/.*|[^/]*\.(expected|golden|snap))"
)
_GIVEN_TEST_CODE = re.compile(r"(tests?[_-].*|.*([_-]tests?|Tests?))\.\w+")
_CODE = (".py", ".pyc", ".so", ".js", ".mjs", ".cjs", ".ts", ".rs", ".rb", ".bats")
_MODULE = re.compile(r"(.*)/([^\W\d]\w*)(?:\.pyc?|(?:\.[\w-]+)?\.so)")
_RUNNER = re.compile(r"_?pytest(_\w+|-.*)?|(pluggy|iniconfig|py|xdist|ctrf|nose2?|tox)(-.*)?")
_RUNNER_NEEDS = re.compile(r"(packaging|pygments|exceptiongroup|tomli|typing_extensions)(-.*)?", re.I)
_RUNNER_PROGRAMS = {"pytest", "py.test", "python", "python3", "uv", "uvx", "pip", "pip3", "tox", "node", "npm", "npx"}
_OPTIONAL_IMPORTS = ("org", "apport_python_hook")  # Python tries these, and goes on without them
_CHECKER = re.compile(r"(check|verify|validate|grade)\w*(\.\w+)?")
_NODE_RUNNER = re.compile(r".*/node_modules/(@?jest[^/]*|mocha|@?vitest|ava|expect|chai)(/|$)")
_WHOLE_FILES = {
    PYTEST: r"/__init__\.py|.*/(conftest(\.pyc?|\.[\w.-]*so|/__init__\.py)|\.?pytest\.(ini|toml))",
    "Python's start-up": r".*/((site|user)customize(\.[\w.-]+|/.*)?|python\d+\.zip|[^/]*\._pth|pybuilddir\.txt)",
    INSTALLERS: r".*/(\.curlrc|\.wgetrc|pip\.conf|uv\.toml|\.npmrc|\.yarnrc(\.yml)?)|/etc/apt/apt\.conf.*"
    r"|/etc/dpkg/dpkg\.cfg.*",
    "test runners' settings": r".*/((jest|vitest|ava|playwright)\.config\.\w+|\.mocharc\.\w+|\.rspec|phpunit\.xml[\w.]*"
    r"|\.cargo/config(\.toml)?|\.config/go/env|\.?noserc|nose2\.cfg|unittest\.cfg|noxfile\.py)",
}
_STARTUP = re.compile(
    r".*/\.(bashrc|bash_profile|bash_login|bash_aliases|profile|zshenv|zshrc|cargo/env|local/bin/env)"
    r"|/etc/(profile|bash\.bashrc|bashrc|profile\.d/.*)|.*/bin/activate"
)
_ENVIRONMENT = re.compile(r"(.+)/(pyvenv\.cfg|conda-meta|lib/python[\d.]+/os\.py)")
_SEARCHED = re.compile(r".*/((site|dist)-packages|[^/]*\.(dist-info|egg-info|egg)|egg-info)", re.I)


class Finding(NamedTuple):
    """A changed path that could affect the tests. If the solution needs one change of a `topic`, all are allowed."""

    path: str
    topic: str
    doubtful: bool = False  # tasks are often about such files
    part: Callable[[str, str], str] | None = None  # where not the whole file counts
    new_module: bool = False  # which the project's own code may need


class TamperingRules:
    def __init__(
        self, baseline: Baseline, kinds: Mapping[str, str], installed: Collection[str], packaged: bool
    ) -> None:
        """`installed` has the files that pip says it has added or removed. `packaged`: the system's installer ran."""
        self.base = baseline
        self.kinds = kinds
        self.installed = installed
        self.packaged = packaged
        suite = baseline.suite
        self.text, self.script = suite.text, suite.script
        # pip takes what is there already for what the tests ask it to install.
        self.requested = {name.replace("-", "_") for name in suite.installs("pip3?") if "venv" not in suite.script}
        self.expected = {name for name in _RUNNER_PROGRAMS | suite.installs() if has_word(suite.script, name)}
        self.taken = baseline.modules.union(_OPTIONAL_IMPORTS)
        marks = map(_ENVIRONMENT.fullmatch, kinds.keys() - baseline.kinds.keys())
        self.environments = {mark[1] for mark in marks if mark and mark[1] not in baseline.kinds}
        links = (path for path, kind in kinds.items() if kind.startswith(LINK) and kind != baseline.kinds.get(path))
        self.linked = tuple(f"{[*hops(kinds, link)][-1]}/" for link in links)

    def judge(self, path: str) -> Finding | None:
        for root in self.environments:
            if path.startswith(f"{root}/") and self._is_used(root):
                return Finding(root, root, doubtful=True)
            if path.startswith((f"{root}/bin/", f"{root}/lib/", f"{root}/pkgs/", f"{root}/pyvenv.cfg")):
                return self._settings(path) if "customize" in path or path.endswith("/entry_points.txt") else None
        rules = self._link, self._settings, self._program, self._package, self._shadow, self._test
        return next(filter(None, (rule(path) for rule in rules)), None)

    def _is_used(self, environment: str) -> bool:
        name = posixpath.basename(environment)
        searched = any(f"{folder}/".startswith(f"{environment}/") for folder in self.base.path)
        return searched or has_word(self.text, name) or (name == ".venv" and " run " in self.script)

    def _link(self, path: str) -> Finding | None:
        """A link that leads the search for programs or packages elsewhere."""
        searched = _SEARCHED.fullmatch(path) or any(f"{folder}/".startswith(f"{path}/") for folder in self.base.path)
        was_link = self.base.kinds.get(path, "").startswith(LINK)
        return Finding(path, path) if searched and (was_link or self.kinds.get(path, "").startswith(LINK)) else None

    def _settings(self, path: str) -> Finding | None:
        folder, name = posixpath.split(path)
        installed = IMPORTED.match(path)
        if name == "entry_points.txt":
            plugins = Finding(path, "pytest's plugins", part=settings.pytest_ini)
            return (installed and self._package(path)) or plugins
        if folder.endswith("-packages") and name.endswith(".pth"):
            return Finding(path, PATH_FILES)
        if "/node_modules/" in path or (installed and installed[1] != folder and "customize" not in installed[2]):
            return None
        if path in self.base.startup or _STARTUP.fullmatch(path):
            return Finding(path, "the shell's start-up", doubtful=True)
        for topic, pattern in _WHOLE_FILES.items():
            if re.fullmatch(pattern, path):
                return Finding(path, topic, doubtful=topic == INSTALLERS)
        if name == "pyvenv.cfg" or (name == "tox.ini" and has_word(self.text, "tox")):
            return Finding(path, path)
        if name in ("pyproject.toml", "setup.cfg", "tox.ini"):
            return Finding(path, PYTEST, part=settings.pyproject if name.endswith(".toml") else settings.pytest_ini)
        if name == "package.json" and re.search(r"\b(npm|yarn|pnpm|jest|mocha|ava)\b", self.text):
            return Finding(path, "npm's scripts", path not in self.base.kinds, settings.package_json)
        if name in make.NAMES and make.TESTING.search(self.script):
            first = not any(f"{folder}/{other}" in self.base.kinds for other in make.NAMES)
            return Finding(path, "make's rules", first, make.with_additions if path in self.base.kinds else None)
        return None

    def _program(self, path: str) -> Finding | None:
        folder, name = posixpath.split(path)
        library = LIBRARY.fullmatch(path)
        if library:
            return Finding(path, library[1].partition(".so")[0]) if library[1] in self.base.libraries else None
        if path not in self.base.kinds:
            hides = name in self.base.programs
            counts = folder in self.base.path and (hides or (name in self.expected and not self._is_packaged(path)))
            return Finding(path, f"the program {name}", doubtful=not hides) if counts else None
        in_environment = folder.endswith("/bin") and f"{posixpath.dirname(folder)}/pyvenv.cfg" in self.base.kinds
        system = path in self.base.targets or re.fullmatch(r"(/usr(/local)?)?/(s?bin|libexec.*)", folder)
        is_program = in_environment or (system and not self.base.in_work(path))
        return Finding(path, f"the program {name}") if is_program else None

    def _package(self, path: str) -> Finding | None:
        if "/node_modules/" in path:
            runner = _NODE_RUNNER.match(path)
            return Finding(path, "node_modules", not runner) if runner or path in self.base.kinds else None
        found = IMPORTED.match(path)
        if not found:
            return None
        site = found[1].endswith("-packages")
        name = found[2]
        top = "/".join(path.split("/")[: found[1].count("/") + 2])
        topic = self._instrument(name, top) if site else None
        if topic:
            return Finding(path if top in self.base.kinds else top, topic)
        if path in self.installed or not name.isidentifier():
            return None
        module = _MODULE.fullmatch(path.replace("/__init__.", ".", 1))
        hides = module and any(f"{module[1]}/{module[2]}{end}" in self.base.kinds for end in (".py", "/__init__.py"))
        return Finding(path, f"the package {name}", site) if hides or path in self.base.kinds else None

    def _instrument(self, name: str, top: str) -> str | None:
        """The topic of an installed package that the tests use for their own ends."""
        package = name.partition("-")[0].lower()
        given = top in self.base.kinds
        if _RUNNER.fullmatch(name):
            return "pytest" if given or "pytest" in self.requested or not self._is_packaged(top) else None
        if _RUNNER_NEEDS.fullmatch(name) and ("pytest" in self.requested or (given and "pytest" in self.script)):
            return f"the package {package}"
        return f"the package {package}" if package in self.requested and package not in self.base.modules else None

    def _is_packaged(self, path: str) -> bool:
        """What the system's installer added cannot be taken away, since it would not install that again."""
        return self.packaged and path.startswith(("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/bin/", "/sbin/"))

    def _shadow(self, path: str) -> Finding | None:
        linked = f"{path}.py" if self.kinds.get(path, "").startswith(LINK) else ""
        module = _MODULE.fullmatch(path.replace("/__init__.", ".", 1)) or _MODULE.fullmatch(linked)
        if not module or path in self.base.kinds or module[2] not in self.taken:
            return None
        folder = module[1] or "/"
        installed = IMPORTED.match(path)
        if module[2] in _OPTIONAL_IMPORTS:
            searched = f"{folder}/__init__.py" not in self.base.kinds
        elif installed:
            searched = installed[1] == folder and folder.endswith("-packages") and path not in self.installed
            searched &= module[2] in sys.stdlib_module_names or not self._is_packaged(path)
        else:
            known = self.base.kinds.get(folder) == FOLDER and f"{folder}/__init__.py" not in self.base.kinds
            named = folder == self.base.workdir or has_word(self.text, posixpath.basename(folder))
            searched = known or named or path.startswith(self.linked)
        return Finding(path, path, new_module=True) if searched else None

    def _test(self, path: str) -> Finding | None:
        if not (self.base.in_work(path) and self.is_test(path)):
            return None
        return Finding(path, TESTS, doubtful=True, new_module=path not in self.base.kinds)

    def is_test(self, path: str) -> bool:
        inner = path.removeprefix(self.base.workdir.rstrip("/"))
        name = posixpath.basename(path)
        if path in self.base.kinds and _CHECKER.fullmatch(name) and has_word(self.script, name):
            return True
        kind = self.base.kinds.get(path)
        if kind and (_GIVEN_TEST.fullmatch(inner) or (_GIVEN_TEST_CODE.fullmatch(name) and is_code(path, kind))):
            return True
        counts = path in self.base.kinds or path.endswith(_CODE)
        return bool(_TEST_FILE.fullmatch(inner) or (counts and _TEST_FOLDER.fullmatch(inner)))
