"""What a sandbox is made from, and what comes back from one."""

import secrets
import time
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from forkyard.core.records import Record, rare

HOST = "host"
Text = Annotated[str, Field(max_length=32_768, pattern=r"^[^\x00]*$")]
Variables = dict[Annotated[str, Field(pattern=r"^[^\x00=]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]


class Limits(Record):
    """Ceilings, not reservations."""

    cpus: float = Field(default=4, ge=0.01, le=4096)
    memory_mb: int = Field(default=16_384, ge=8, le=1 << 24)
    processes: int = Field(default=1024, ge=4, le=1 << 20)
    disk_mb: int = Field(default=10_240, ge=1, le=1 << 26)


class Spec(Record):
    image: Text = Field(default=HOST, min_length=1)  # an OCI reference, a root folder or "host"
    network: bool = False
    limits: Limits = Limits()
    workdir: Text | None = "/workspace"  # None is the image's own
    env: Variables = {}
    hidden: tuple[Text, ...] = ()  # folders of the host that the `host` image must not show
    mounts: tuple[Text, ...] = ()  # paths of this machine, shown read-only at the same place
    users: bool = rare(False)  # whether it has other users than root, as a container always does


class ImageSettings(NamedTuple):
    """What an image asks of a container, and a sandbox leaves to its user."""

    user: str = ""
    entrypoint: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "ImageSettings":
        return cls(config.get("User") or "", tuple(config.get("Entrypoint") or ()))


class SandboxInfo(Record):
    """All that a runtime keeps about a sandbox. An id is unique to its owner."""

    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    owner: str = ""
    kind: Literal["sandbox", "snapshot"] = "sandbox"
    spec: Spec = Spec()
    created_at: float = Field(default_factory=time.time)
    lease: float | None = None  # seconds that it outlives its last renewal; None while the runtime is open
    notes: dict[str, str] = {}


class CommandResult(Record):
    """`exit_code` is 124 after a timeout, and 128 + N after signal N. `dropped` counts bytes of output."""

    exit_code: int
    stdout: str = ""
    stderr: str = ""
    dropped: int = 0
    seconds: float = 0
    timed_out: bool = False
    cancelled: bool = False


class FileEntry(Record):
    name: str
    type: Literal["file", "directory"]
    size: int
    modified: float


def is_folder(image: str) -> bool:
    return image.startswith(("/", ".", "~"))
