"""The server that holds the clones: one that Forkyard starts and removes, or one that the user names."""

import os
import pwd
import re
import secrets
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

import psycopg
from psycopg import sql

from forkyard.core.errors import BadInput
from forkyard.core.text import redact
from forkyard.sandbox.guard import guard
from forkyard.worlds.database.postgres.programs import program

_CLONE = re.compile(r"(forkyard_[0-9a-f]{12})_\d+")
# Nothing here has to survive a crash. The log is kept for wal.py.
_SETTINGS = (
    "listen_addresses=127.0.0.1 unix_socket_directories= max_connections=1000 fsync=off full_page_writes=off "
    "synchronous_commit=off wal_level=minimal max_wal_senders=0 autovacuum=off jit=off timezone=UTC "
    "wal_log_hints=on wal_keep_size=64MB log_checkpoints=off"
)
# After a kill both guards start at once, so the second waits for the server to be gone.
_STOP = 'kill -s QUIT "$1"'
_REMOVE = 'n=0; while [ -e "$1/data/postmaster.pid" ] && [ $((n += 1)) -lt 100 ]; do sleep 0.1; done; rm -rf -- "$1"'


def connect(url: str, what: str, **options: Any) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(url, autocommit=True, connect_timeout=10, **options)
    except psycopg.ProgrammingError:
        raise BadInput(f"{what} is not a valid postgresql:// address") from None  # its message would quote the address
    except psycopg.Error as error:
        raise BadInput(f"{what} cannot be reached: {redact(' '.join(str(error).split()), os.environ)}") from None


def identity(connection: psycopg.Connection[Any]) -> Any:
    """The same for every address of one server."""
    return connection.execute("select extract(epoch from pg_postmaster_start_time())").fetchall()[0][0]


class Scratch:
    """A run's databases carry its name, and so does the connection that it holds open, which shows that it is alive."""

    def __init__(self, admin_url: str, user_url: str | None = None) -> None:
        self.name = f"forkyard_{secrets.token_hex(6)}"
        self.numbers = count()
        self.own = user_url is not None  # Forkyard started the server
        self.admin = connect(admin_url, "the scratch server", application_name=self.name)
        with suppress(psycopg.Error):
            self.admin.execute("set idle_session_timeout = 0")
        self.admin_url = _with_credentials(admin_url, self.admin)
        self.user_url = user_url or self.admin_url
        self.idle: deque[psycopg.Connection[Any]] = deque()

    def url(self, database: str, as_admin: bool = False) -> str:
        return urlunsplit(urlsplit(self.admin_url if as_admin else self.user_url)._replace(path=f"/{database}"))

    def create(self, template: str, options: str = "") -> str:
        name = f"{self.name}_{next(self.numbers)}"
        owner = "owner world" if self.own else ""
        with self.connection() as admin:
            admin.execute(f'create database {name} template "{template}" {owner} {options}')
        return name

    def drop(self, database: str) -> bool:
        """Whether it is gone. If not, the end of this run, or the next run, tries again."""
        try:
            with self.connection() as admin:
                _disconnect(admin, database)
                admin.execute(f"drop database if exists {database} with (force)")
        except psycopg.Error:
            return False
        return True

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[Any]]:
        """One for each thread, so that they can overlap. Another's server may limit or end idle ones."""
        try:
            admin = self.idle.pop()
        except IndexError:
            admin = psycopg.connect(self.admin_url, autocommit=True)
        try:
            yield admin
        except BaseException:
            admin.close()
            self.close_idle()  # the server may have restarted
            raise
        if self.own and not admin.closed:
            self.idle.append(admin)
        else:
            admin.close()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().close()

    def sweep(self, own_too: bool = False) -> None:
        """Drop the clones of runs that are no longer connected."""
        databases = [name for (name,) in self.admin.execute("select datname from pg_database")]
        alive = {name for (name,) in self.admin.execute("select application_name from pg_stat_activity")}
        for name in databases:
            clone = _CLONE.fullmatch(name)
            if clone and (clone[1] not in alive or (own_too and clone[1] == self.name)):
                self.drop(name)

    @contextmanager
    def privileged(self) -> Iterator[None]:
        """Loading a dump may take a superuser. The tools, which may run the agent's SQL, must not have one."""
        if self.own:
            self.admin.execute("alter role world superuser")
        yield
        if self.own:
            self.admin.execute("alter role world nosuperuser")


def _disconnect(admin: psycopg.Connection[Any], database: str) -> None:
    """`drop database` does this too, but then sleeps for 100 ms if a connection has not quite ended."""
    query = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s"
    with suppress(psycopg.errors.InsufficientPrivilege):
        for _ in range(50):
            if not admin.execute(query, (database,)).rowcount:
                return
            time.sleep(0.001)


def _with_credentials(url: str, connection: psycopg.Connection[Any]) -> str:
    """The tools get neither PGPASSWORD nor the other variables that may have completed the address."""
    info = connection.info
    host = f"[{info.host}]" if ":" in info.host else quote(info.host, safe="")
    login = quote(info.user, safe="") + (f":{quote(info.password, safe='')}" if info.password else "")
    query = "&".join(p for p in urlsplit(url).query.split("&") if p and not p.startswith(("dbname=", "password=")))
    return urlunsplit(("postgresql", f"{login}@{host}:{info.port}", f"/{quote(info.dbname, safe='')}", query, ""))


@contextmanager
def open_scratch(url: str | None, source: Any = None) -> Iterator[Scratch]:
    """`source` is the identity of a server on which nothing may be created."""
    with ExitStack() as stack:
        scratch = Scratch(url) if url else Scratch(*stack.enter_context(_own_server()))
        stack.enter_context(scratch.admin)
        stack.callback(scratch.close_idle)
        if url:
            if identity(scratch.admin) == source:
                raise BadInput(
                    "`scratch` is the server of `database`, where nothing may be created; name another or none"
                )
            scratch.sweep()
            stack.callback(_sweep_at_exit, scratch)
        yield scratch


def _sweep_at_exit(scratch: Scratch) -> None:
    with suppress(psycopg.Error):
        scratch.sweep(own_too=True)


@contextmanager
def _own_server() -> Iterator[tuple[str, str]]:
    """The addresses of its superuser and of the owner of the clones. It listens on loopback, with a password."""
    initdb, postgres = program("initdb"), program("postgres")
    options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath}, "stdin": subprocess.DEVNULL}
    parent = Path(tempfile.gettempdir())
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        parent = parent if all(p.stat().st_mode & stat.S_IXOTH for p in (parent, *parent.parents)) else Path("/tmp")
    folder = Path(tempfile.mkdtemp(prefix="forkyard-postgres-", dir=parent))
    with ExitStack() as stack:
        stack.enter_context(guard(_REMOVE, folder))
        admin = secrets.token_hex(16)
        (folder / "password").write_text(admin)
        if "user" in options:
            shutil.chown(folder, options["user"])
            shutil.chown(folder / "password", options["user"])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with (folder / "log").open("wb") as log:
            options |= {"stdout": log, "stderr": log}
            setup = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "forkyard", "-A", "scram-sha-256"]
            subprocess.run([initdb, "-D", folder / "data", "--pwfile", folder / "password", *setup], **options)
            settings = [f"--{setting}" for setting in (f"port={port}", *_SETTINGS.split())]
            server = subprocess.Popen([postgres, "-D", folder / "data", *settings], start_new_session=True, **options)
        stack.callback(server.wait)
        stack.enter_context(guard(_STOP, server.pid))
        address = f"127.0.0.1:{port}/postgres"
        password = secrets.token_hex(16)
        with _when_up(f"postgresql://forkyard:{admin}@{address}", server, folder / "log") as connection:
            connection.execute(sql.SQL("create role world login bypassrls password {}").format(password))
        yield f"postgresql://forkyard:{admin}@{address}", f"postgresql://world:{password}@{address}"


def _when_up(url: str, server: subprocess.Popen[bytes], log: Path) -> psycopg.Connection[Any]:
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return psycopg.connect(url, autocommit=True, connect_timeout=10)
        except psycopg.OperationalError:
            time.sleep(0.02)
    raise BadInput(
        f"the scratch PostgreSQL did not start. The end of its log:\n{log.read_text(errors='replace')[-2000:]}"
    )
