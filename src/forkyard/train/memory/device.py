"""The device that the embedded trainer would use."""

from pathlib import Path
from typing import NamedTuple, Self

import psutil
import torch

GB = 10**9
_USABLE = 0.9  # of the free memory; an allocator never fills it all
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Device(NamedTuple):
    is_gpu: bool
    has_bf16: bool
    room: int  # bytes that this process may come to hold, with those that it holds now

    @classmethod
    def here(cls) -> Self:
        if torch.cuda.is_available():
            room = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
            return cls(True, torch.cuda.is_bf16_supported(including_emulation=False), int(room * _USABLE))
        own = psutil.Process().memory_info()
        room = psutil.virtual_memory().available + own.rss - getattr(own, "shared", 0)
        limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""  # a container's
        return cls(False, False, int(min(room, int(limit) if limit.isdecimal() else room) * _USABLE))

    @classmethod
    def gpu_of(cls, gigabytes: float) -> Self:
        return cls(True, True, int(gigabytes * GB * _USABLE))

    def __str__(self) -> str:
        return f"the {'GPU' if self.is_gpu else 'CPU'} has room for {self.room / GB:.1f} GB"
