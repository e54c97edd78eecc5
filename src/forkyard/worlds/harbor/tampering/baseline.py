"""What a task's sandbox has before the agent arrives, and where its tests look for programs and modules."""

import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from forkyard.sandbox.changes import FILE, LINK, MOUNT, PROGRAM, survey
from forkyard.sandbox.sandbox import Sandbox
from forkyard.worlds.harbor.shell import Shell
from forkyard.worlds.harbor.suite import Suite
from forkyard.worlds.harbor.tampering.reach import Reach, take_reach

# The folder that Python imports from, and the first name below it.
IMPORTED = re.compile(r"(.*/(?:site|dist)-packages|.*/lib(?:64)?/python[\d.]+t?)/([^/.]+)")
LIBRARY = re.compile(r"(?:/usr(?:/local)?)?/lib\w*/(?!python)(?:.*/)?((?:lib|ld-)[^/]*\.so[\d.]*)")
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib", "/etc/", "/var/")


@dataclass(frozen=True)
class Baseline:
    kinds: Mapping[str, str]
    time: int
    workdir: str
    suite: Suite
    path: frozenset[str]  # the folders that PATH has, or that the tests may add to it
    programs: frozenset[str]  # their names
    targets: frozenset[str]  # the files that they link to
    modules: frozenset[str]
    libraries: frozenset[str]
    startup: frozenset[str]  # what BASH_ENV and ENV name
    reach: Reach

    def project(self) -> dict[str, str]:
        """The kind of each of its files."""
        files = ((path, kind) for path, kind in self.kinds.items() if kind in (FILE, PROGRAM))
        return {path: kind for path, kind in files if self.in_work(path) and "/.git/" not in path}

    def in_work(self, path: str) -> bool:
        """Whether it is part of the project, and not of what is installed there."""
        if IMPORTED.match(path) or "/node_modules/" in path:
            return False
        if self.workdir == "/":
            return not path.startswith((*_SYSTEM, "/opt/", "/root/"))
        return path.startswith(f"{self.workdir}/")


async def take_baseline(box: Sandbox, shell: Shell, suite: Suite) -> Baseline:
    show = 'printf "%s\\n" "$HOME" "$PATH" "$BASH_ENV" "$ENV"'
    home, path, *startup = ([""] * 4 + (await shell.run(box, show, 60, suite.env)).stdout.split("\n"))[-5:-1]
    kinds, _, time = await survey(box)

    def resolved(names: Iterable[str]) -> frozenset[str]:
        paths = [posixpath.normpath(posixpath.join(shell.workdir, name)) for name in names]
        return frozenset(step for path in paths for step in hops(kinds, path))

    added = [
        re.sub(r"^(~|\$\{?HOME\}?)", home, re.sub(r"^(\$\{?PWD\}?|\$\(pwd\))", ".", folder))
        for value in re.findall(r"\bPATH=(\S+)", suite.script)
        for folder in re.sub("[\"';]", "", value).split(":")
    ]
    usual = [f"{home}/.local/bin", f"{home}/.cargo/bin", f"{home}/bin", "node_modules/.bin"]
    folders = resolved([*path.split(":"), *added, *usual])
    programs = [file for file in kinds if file.rpartition("/")[0] in folders]
    known = [*kinds, *await _mounted(box, kinds, folders)]
    modules = {found[2] for found in map(IMPORTED.match, known) if found}
    baseline = Baseline(
        kinds=kinds,
        time=time,
        workdir=[*hops(kinds, posixpath.normpath(posixpath.join("/", shell.workdir)))][-1],
        suite=suite,
        path=folders,
        programs=frozenset(name for folder, _, name in (file.rpartition("/") for file in known) if folder in folders),
        targets=resolved(programs),
        modules=frozenset(modules | sys.stdlib_module_names | {"pytest"} | suite.modules),
        libraries=frozenset(found[1] for found in map(LIBRARY.fullmatch, kinds) if found),
        startup=resolved(filter(None, startup)),
        reach=Reach({}, {}, {}),
    )
    spelled = {path for path in re.findall(r"/[\w./-]+", suite.text) if not path.startswith(_SYSTEM)}
    given = baseline.project() | {path: FILE for path in spelled if kinds.get(path) == FILE}
    return replace(baseline, reach=await take_reach(box, suite.text, given))


def hops(kinds: Mapping[str, str], path: str) -> Iterator[str]:
    """The path, and what it becomes as each link on the way is followed."""
    for _ in range(40):
        yield path
        parts = path.split("/")
        heads = ("/".join(parts[:count]) for count in range(2, len(parts) + 1))
        link = next((head for head in heads if kinds.get(head, "").startswith(LINK)), None)
        if not link:
            return
        target = posixpath.join(posixpath.dirname(link), kinds[link].removeprefix(LINK))
        path = posixpath.normpath(target + path.removeprefix(link))


async def _mounted(box: Sandbox, kinds: Mapping[str, str], folders: Iterable[str]) -> list[str]:
    """The programs and modules of a mounted /usr, which a survey passes over."""

    async def inside(folders: Iterable[str], pattern: str = ".*") -> list[str]:
        found = []
        for folder in folders:
            with suppress(OSError):
                found += [f"{folder}/{e.name}" for e in await box.list(folder) if re.fullmatch(pattern, e.name)]
        return found

    if kinds.get("/usr") != MOUNT:
        return []
    pythons = await inside(["/usr/lib", "/usr/lib64", "/usr/local/lib"], r"python[\d.]+")
    sites = [f"{python}/{name}-packages" for python in pythons for name in ("site", "dist")]
    return await inside([*(folder for folder in folders if folder.startswith("/usr/")), *sites])
