"""Finding and running the programs of the installed PostgreSQL."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from forkyard.core.errors import BadInput
from forkyard.core.text import redact

_HOMES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


@cache
def program(name: str) -> str:
    """From FORKYARD_POSTGRES_BIN, or beside the `initdb` on PATH, or from the newest installation."""
    installed = [folder for pattern in _HOMES for folder in Path("/").glob(pattern)]
    installed.sort(key=lambda folder: [-int(number) for number in re.findall(r"\d+", str(folder))])
    initdb = shutil.which("initdb")
    beside = [Path(initdb).resolve().parent] if initdb else []
    folders = [os.environ.get("FORKYARD_POSTGRES_BIN"), *beside, *installed, os.environ.get("PATH")]
    found = shutil.which(name, path=os.pathsep.join(str(folder) for folder in folders if folder))
    if found:
        return found
    raise BadInput(
        f"PostgreSQL's {name} was not found. Install it (apt install postgresql, brew install postgresql), "
        "or set FORKYARD_POSTGRES_BIN to its folder"
    )


def run(name: str, url: str, *arguments: object) -> None:
    """Run a client program. The password goes in its environment, since anyone can read a command line."""
    parts: dict[str, Any] = {"connect_timeout": 10} | conninfo_to_dict(url)
    environment = os.environ | ({"PGPASSWORD": parts.pop("password")} if "password" in parts else {})
    done = subprocess.run(
        [program(name), "--no-password", "--dbname", make_conninfo(**parts), *map(str, arguments)],
        env=environment | {"PGCLIENTENCODING": "UTF8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if done.returncode:
        raise BadInput(redact(done.stderr.decode(errors="replace").strip()[-2000:], environment))


def dump(url: str, file: Path, keep_owners: bool = False) -> None:
    """One consistent, read-only snapshot as SQL, without what belongs to the server that it came from."""
    left_out = ["privileges", "tablespaces", "publications", "subscriptions", "security-labels", "blobs"]
    if not keep_owners:
        left_out.append("owner")
    options = [f"--no-{part}" for part in left_out]
    run("pg_dump", url, "--file", file, "--encoding=UTF8", "--lock-wait-timeout=60s", *options)


def restore(url: str, file: Path) -> None:
    run("psql", url, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file", file)
