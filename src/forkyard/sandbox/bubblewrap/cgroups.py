"""CPU, memory and process limits: by control groups where this user may make them, and else by process limits."""

import math
import os
import random
from contextlib import suppress
from pathlib import Path
from typing import Any

from forkyard.sandbox.spec import Limits

_ROOT = Path("/sys/fs/cgroup")
VARIABLE = "FORKYARD_CGROUP"  # an empty version 2 group that is delegated to this user


class Cgroups:
    def __init__(self, name: str) -> None:
        self.homes: dict[str, Path] = {}  # by controller
        self.unified = (_ROOT / "cgroup.controllers").exists()
        for controller, parent in self._parents().items():
            with suppress(OSError):
                home = parent / name
                home.mkdir(exist_ok=True)
                try:
                    if self.unified:
                        for group in (parent, home):
                            (group / "cgroup.subtree_control").write_text(f"+{controller}")
                    self.homes[controller] = home
                finally:
                    if home not in self.homes.values():
                        home.rmdir()

    def _parents(self) -> dict[str, Path]:
        """A version 2 group that has processes cannot limit its children, so ours will not do."""
        if self.unified:
            return dict.fromkeys(("cpu", "memory", "pids"), Path(os.environ.get(VARIABLE) or _ROOT))
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        wanted = {
            name: path for _, names, path in lines for name in names.split(",") if name in ("cpu", "memory", "pids")
        }
        return {name: _ROOT / name / path.lstrip("/") for name, path in wanted.items()}

    def confine(self, name: str, limits: Limits) -> dict[str, Any]:
        """Make a sandbox's groups, and say how the launcher is to confine its commands."""
        quota = round(limits.cpus * 100_000)
        memory = limits.memory_mb << 20
        files: dict[str, dict[str, object]] = {"pids": {"pids.max": limits.processes}}
        if self.unified:
            files |= {"cpu": {"cpu.max": quota}, "memory": {"memory.max": memory, "memory.swap.max": 0}}
        else:
            swap = {"memory.memsw.limit_in_bytes": memory}
            files |= {"cpu": {"cpu.cfs_quota_us": quota}, "memory": {"memory.limit_in_bytes": memory, **swap}}
        cores = sorted(os.sched_getaffinity(0))
        groups = set()
        for controller, home in self.homes.items():
            if controller != "cpu" or limits.cpus < len(cores):
                (home / name).mkdir(exist_ok=True)
                groups.add(str(home / name / ("cgroup.procs" if self.unified else "tasks")))
                for file, value in files[controller].items():
                    if (home / name / file).exists():
                        (home / name / file).write_text(str(value))
        rlimits = {"RLIMIT_CORE": 0}
        if "memory" not in self.homes:
            rlimits["RLIMIT_DATA"] = memory
        if "pids" not in self.homes:
            rlimits["RLIMIT_NPROC"] = limits.processes
        pinned = [] if "cpu" in self.homes else random.sample(cores, min(math.ceil(limits.cpus), len(cores)))
        return {"cgroups": sorted(groups), "rlimits": rlimits, "cores": pinned}

    def remove(self, name: str) -> None:
        for home in self.homes.values():
            with suppress(OSError):
                (home / name).rmdir()
