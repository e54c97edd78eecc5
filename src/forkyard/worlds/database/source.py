"""The databases that a world's code must not reach: `database`, and any that a `.env` in its folder names."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from forkyard.core.errors import BadInput
from forkyard.processes.shield import shielded
from forkyard.worlds.database.settings import Settings, expand, plain_address

_ADDRESS = re.compile(r"""\b(?:postgres(?:ql)?(?:\+\w+)?://|sqlite(?:\+\w+)?:///|file:)[^\s'"]+""")
_SOCKET_FOLDERS = ("/var/run/postgresql", "/tmp")
_REFUSAL = (
    "the server was not started, as this system cannot keep it from the source database. "
    "Give the world a dump as schema.sql in place of `database`, and no .env that names a database"
)


class Sources:
    def __init__(self, folder: Path, settings: Settings, passed: Mapping[str, str]) -> None:
        """`passed` are the variables that the code gets."""
        source = [expand(settings.database)] if settings.database else []
        given = [plain_address(value) for name, value in passed.items() if name != "DATABASE_URL"]
        self.others = [a for a in given if _is_postgres(a) and _database(a) not in map(_database, source)]
        addresses = [*source, *(address for address in _in_dotenv(folder) if address not in given)]
        paths = [folder / Path(address).expanduser() for address in addresses if not _is_postgres(address)]
        self.files = [str(path.resolve()) for path in paths if path.is_file()]
        servers = [server for address in addresses if _is_postgres(address) for server in _servers(address)]
        sockets = [(place, port) for host, port in servers for place in (host, *_SOCKET_FOLDERS) if place[:1] == "/"]
        self._covered = [f"{file}{end}" for file in self.files for end in ("", "-wal", "-shm", "-journal")]
        self._ports = {port for _, port in servers}
        scratch = {port for _, port in _servers(expand(settings.scratch))} if settings.scratch else set()
        self._covered += [f"{place}/.s.PGSQL.{port}" for place, port in sockets if port not in scratch]
        self._shared_ports, self._ports = self._ports & scratch, self._ports - scratch

    def shield(self, command: Sequence[str]) -> list[str]:
        """Python's connections are led to the copy anyway. Any other program runs only where it can be kept out."""
        python = Path(command[0]).name.startswith("python")
        if self._shared_ports and not python:
            raise BadInput(
                f"`scratch` has the source's port, {min(self._shared_ports)}, so that port cannot be closed to the "
                "server; give `scratch` another port, or leave it out"
            )
        return shielded(command, self._covered, self._ports, "" if python else _REFUSAL)


def _is_postgres(address: str) -> bool:
    return address.startswith(("postgresql://", "postgres://"))


def _database(address: str) -> object:
    return (list(_servers(address)), urlsplit(address).path) if _is_postgres(address) else None


def _servers(address: str) -> Iterator[tuple[str, int]]:
    parts = urlsplit(address)
    query = {key: values[-1] for key, values in parse_qs(parts.query).items()}
    for server in parts.netloc.rpartition("@")[2].split(","):
        host, port = found.groups() if (found := re.fullmatch(r"(.*):(\d+)", server)) else (server, "")
        for number in re.findall(r"\d+", query.get("port") or port or os.environ.get("PGPORT") or "5432"):
            yield query.get("host") or unquote(host) or os.environ.get("PGHOST", ""), int(number)


def _in_dotenv(folder: Path) -> Iterator[str]:
    for file in folder.glob(".env*"):
        if file.is_file() and not file.name.endswith(("example", "sample", "template")):
            for found in _ADDRESS.findall(file.read_text(encoding="utf-8", errors="replace")):
                yield (
                    found if _is_postgres(found := plain_address(found)) else found.removeprefix("file:").split("?")[0]
                )
