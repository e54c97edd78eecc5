"""A run on disk: a folder with one SQLite database, to which each episode is committed as it ends."""

import fcntl
import json
import logging
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import apsw
from pydantic import ValidationError

from forkyard.core.episodes import Episode, Outcome
from forkyard.core.errors import BadInput, StoreError
from forkyard.core.explanations import Explained, ModelWording
from forkyard.core.messages import ToolSpec
from forkyard.core.records import digest, explain, require_format
from forkyard.core.text import encodable, listed
from forkyard.rollout.manifest import Manifest

log = logging.getLogger("forkyard")

FORMAT = 1
FILE = "run.db"
_PATIENCE = 600  # seconds
_IMAGES = re.compile(r'"images": (?<=[{ ]"images": )(\[(?:"data:[^"\\]*"(?:, )?)+\])')
_PICTURES = re.compile(r'"images": (?<=[{ ]"images": )(\[(?:"picture:\w{16}"(?:, )?)+\])')
_SCHEMA = f"""
create table manifest (body text not null, begun real not null);
create table episodes (
    task text, attempt integer, outcome text not null, agent text, cause text not null, body blob not null,
    primary key (task, attempt)
);
create index episodes_by_outcome on episodes (task, agent, outcome);
create table replaced (task text, attempt integer, outcome text not null, body blob not null, reason text not null);
create table toolsets (digest text primary key, body text not null);
create table pictures (digest text primary key, body text not null);
create table baselines (task text primary key, idle_passes integer not null);
create table rollouts (task text, attempt integer, replies integer, passed integer not null);
create index rollouts_by_episode on rollouts (task, attempt);
create table blamed (task text, attempt integer, body text not null, primary key (task, attempt));
pragma user_version = {FORMAT};
"""
# A run from before these tables gets them when it is next written to.
_LATER_TABLES = """
create table if not exists explained (task text, attempt integer, body text not null, primary key (task, attempt));
create table if not exists wordings (cause text primary key, body text not null);
create table if not exists summaries (task text, kind text, version text not null, body text, primary key (task, kind));
"""
# Whatever changes a task's episodes, an earlier release included, drops what was worked out from them.
_LATER_TABLES += "".join(
    f"""create trigger if not exists {table}_{event} after {event} on {table}
        begin delete from summaries where task in ({rows}) {kinds}; end;"""
    for table, kinds in [("episodes", ""), ("explained", "and kind = 'causes'")]
    for event, rows in [("insert", "new.task"), ("update", "old.task, new.task"), ("delete", "old.task")]
)


class Brief(NamedTuple):
    """What is known of an episode without reading it."""

    attempt: int
    outcome: Outcome
    agent: str | None
    cause: str


class Store:
    """Bodies are JSON, compressed with zlib. An episode that is played or graded again moves to `replaced`."""

    def __init__(self, folder: Path, connection: apsw.Connection) -> None:
        self.folder, self.connection = folder, connection
        connection.set_busy_timeout(10_000)
        version = connection.pragma("user_version")
        require_format(folder, "run", version, FORMAT)
        if not version and connection.execute("select count(*) from sqlite_schema").get:
            raise BadInput(f"{folder / FILE}: not a Forkyard run")
        self.started = bool(version)
        self._latest_tools: tuple[tuple[ToolSpec, ...] | None, str, str] = None, "", ""
        self.toolsets: dict[str, tuple[ToolSpec, ...]] = {}

    @property
    def manifest(self) -> Manifest:
        try:
            return Manifest.model_validate_json(self.connection.execute("select body from manifest").get)
        except ValidationError as error:
            raise BadInput(f"{self.folder / FILE}: its manifest is damaged: {explain(error)}") from None

    @property
    def begun(self) -> float:
        """When the run was first started, in seconds since 1970."""
        return float(self.connection.execute("select begun from manifest").get)

    def set_manifest(self, manifest: Manifest) -> None:
        with self.connection:
            if not self.started:
                self.connection.execute(
                    f"{_SCHEMA} {_LATER_TABLES} insert into manifest values ('', ?)", (time.time(),)
                )
            self.connection.execute("update manifest set body = ?", (manifest.model_dump_json(),))
        self.started = True

    def grow(self, k: int) -> None:
        """Plan at least `k` attempts at each task."""
        manifest = self.manifest
        if manifest.plan.k < k:
            self.set_manifest(manifest.model_copy(update={"plan": manifest.plan.model_copy(update={"k": k})}))

    def put(self, episode: Episode, reason: str = "played again") -> None:
        fields = episode.model_dump(exclude={"tools"})
        with self.connection:
            # Pydantic's own JSON would refuse a lone surrogate, and so lose the episode.
            text = json.dumps(fields | {"tools": self._toolset(episode.tools)})
            body = zlib.compress(_IMAGES.sub(self._put_pictures, text).encode(), 3)
            self.connection.execute(
                """insert into replaced select task, attempt, outcome, body, :reason from episodes
                       where task = :task and attempt = :attempt;
                   delete from blamed where task = :task and attempt = :attempt;
                   delete from explained where task = :task and attempt = :attempt;
                   delete from rollouts where task = :task and attempt = :attempt;
                   insert or replace into episodes values (:task, :attempt, :outcome, :agent, :cause, :body)""",
                {
                    "task": episode.task,
                    "attempt": episode.attempt,
                    "outcome": episode.outcome,
                    "agent": episode.agent,
                    "cause": encodable(episode.cause),
                    "body": body,
                    "reason": reason,
                },
            )

    def _toolset(self, tools: tuple[ToolSpec, ...]) -> str:
        """Schemas can outweigh the rest of an episode, so each set of them is stored once."""
        if tools != self._latest_tools[0]:
            body = json.dumps([tool.model_dump() for tool in tools])
            self._latest_tools = tools, digest(body), body
        _, key, body = self._latest_tools
        self.connection.execute("insert or ignore into toolsets values (?, ?)", (key, body))
        return key

    def _put_pictures(self, found: re.Match[str]) -> str:
        """A screenshot is in a step, a message and a prompt, and in every attempt that came by the same page."""
        pictures = [(digest(url), url) for url in json.loads(found[1])]
        self.connection.executemany("insert or ignore into pictures values (?, ?)", pictures)
        return f'"images": {json.dumps([f"picture:{key}" for key, _ in pictures])}'

    def _get_pictures(self, found: re.Match[str]) -> str:
        query, names = "select body from pictures where digest = ?", json.loads(found[1])
        return f'"images": {json.dumps([self.connection.execute(query, (n[8:],)).get or n for n in names])}'

    def _episode(self, body: bytes) -> Episode:
        fields = json.loads(_PICTURES.sub(self._get_pictures, zlib.decompress(body).decode()))
        key = fields["tools"]
        if key not in self.toolsets:
            tools = json.loads(self.connection.execute("select body from toolsets where digest = ?", (key,)).get)
            self.toolsets[key] = tuple(map(ToolSpec.model_validate, tools))
        return Episode.model_validate(fields | {"tools": self.toolsets[key]})

    def find(self, task: str, attempt: int) -> Episode | None:
        body = self.connection.execute("select body from episodes where (task, attempt) = (?, ?)", (task, attempt)).get
        return None if body is None else self._episode(body)

    def get(self, task: str, attempt: int) -> Episode:
        episode = self.find(task, attempt)
        if episode is None:
            raise BadInput(f"{self.folder}: the run has no attempt {attempt} at task {task}; attempts count from 0")
        return episode

    def outcomes(self, task: str) -> dict[int, Outcome]:
        rows: Any = self.connection.execute("select attempt, outcome from episodes where task = ? order by 1", (task,))
        return dict(rows)

    def briefs(self, task: str) -> list[Brief]:
        query = "select attempt, outcome, agent, cause from episodes where task = ? order by 1"
        rows: Any = self.connection.execute(query, (task,))
        return [Brief(*row) for row in rows]

    def counts(self) -> list[tuple[str, str | None, Outcome, int]]:
        """Of episodes, by task, agent of a mixture and outcome."""
        rows: Any = self.connection.execute("select task, agent, outcome, count(*) from episodes group by 1, 2, 3")
        return list(rows)

    def episodes(self) -> Iterator[Episode]:
        """In the order of the tasks, one in memory at a time."""
        for task in self.manifest.tasks:
            for attempt in self.outcomes(task.id):
                yield self.get(task.id, attempt)

    def abandoned(self) -> Iterator[Episode]:
        """Tries that ended in an error and were played again. Their tokens were paid for too."""
        for (body,) in self.connection.execute("select body from replaced where reason = 'played again'"):
            yield self._episode(body)

    def retried(self, task: str | None = None) -> Iterator[Episode]:
        """Those tries, and the ones whose grading erred and was done again, at one task or all."""
        query = """select body from replaced
                   where (reason = 'played again' or outcome = 'error') and task = coalesce(?, task)"""
        for (body,) in self.connection.execute(query, (task,)):
            yield self._episode(body)

    def values(self, task: str, attempt: int) -> dict[int, tuple[int, int]]:
        """The passes and failures of rollouts from an episode, by how many of its replies they came after."""
        query = "select replies, sum(passed), sum(not passed) from rollouts where (task, attempt) = (?, ?) group by 1"
        rows: Any = self.connection.execute(query, (task, attempt))
        return {replies: (passed, failed) for replies, passed, failed in rows}

    def add_value(self, task: str, attempt: int, replies: int, passed: bool) -> None:
        self.connection.execute("insert into rollouts values (?, ?, ?, ?)", (task, attempt, replies, passed))

    def blamed(self, task: str, attempt: int) -> str | None:
        """What `blame` last concluded, as JSON."""
        query = "select body from blamed where (task, attempt) = (?, ?)"
        body: str | None = self.connection.execute(query, (task, attempt)).get
        return body

    def set_blamed(self, task: str, attempt: int, body: str) -> None:
        self.connection.execute("insert or replace into blamed values (?, ?, ?)", (task, attempt, body))

    def explained(self, task: str | None = None, attempt: int | None = None) -> Iterator[Explained]:
        """What `explain` has found, for all episodes, one task's or one."""
        if self.connection.table_exists(None, "explained"):
            key = [part for part in (task, attempt) if part is not None]
            where = ["", "where task = ? order by attempt", "where (task, attempt) = (?, ?)"][len(key)]
            for (body,) in self.connection.execute(f"select body from explained {where}", key):
                yield Explained.model_validate(json.loads(body))

    def set_explained(self, found: Explained) -> None:
        row = found.task, found.attempt, json.dumps(found.model_dump(exclude_defaults=True))
        self.connection.execute("insert or replace into explained values (?, ?, ?)", row)

    def forget_explanations(self) -> None:
        self.connection.execute("delete from explained")

    def wordings(self) -> dict[str, ModelWording]:
        """A designer's words, by cause."""
        if not self.connection.table_exists(None, "wordings"):
            return {}
        rows: Any = self.connection.execute("select cause, body from wordings")
        return {cause: ModelWording.model_validate(json.loads(body)) for cause, body in rows}

    def set_wording(self, cause: str, wording: ModelWording) -> None:
        row = encodable(cause), json.dumps(wording.model_dump())
        self.connection.execute("insert or replace into wordings values (?, ?)", row)

    def summary(self, task: str, kind: str, version: str) -> str | None:
        if not self._has_summaries:
            return None
        query = "select body from summaries where (task, kind, version) = (?, ?, ?)"
        body: str | None = self.connection.execute(query, (task, kind, version)).get
        return body

    @cached_property
    def _has_summaries(self) -> bool:
        return self.connection.table_exists(None, "summaries")

    def set_summary(self, task: str, kind: str, version: str, body: str) -> None:
        self.connection.execute("insert or replace into summaries values (?, ?, ?, ?)", (task, kind, version, body))

    def baselines(self) -> dict[str, bool]:
        return {task: bool(passes) for task, passes in self.connection.execute("select * from baselines")}

    def set_baseline(self, task: str, idle_passes: bool) -> None:
        self.connection.execute("insert or replace into baselines values (?, ?)", (task, idle_passes))


@contextmanager
def read_run(folder: Path, unstarted: bool = False) -> Iterator[Store]:
    """A consistent view of a run, finished or not."""
    folder = folder.parent if folder.name == FILE else folder
    if not (folder / FILE).is_file():
        inner = [str(file.parent) for file in sorted(folder.glob(f"*/{FILE}"))]
        advice = listed("these are:", inner) if inner else "`forkyard eval --out` writes one"
        raise BadInput(f"{folder}: not a run: there is no {FILE}; {advice}")
    with _errors(folder), closing(apsw.Connection(str(folder / FILE), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
        store = Store(folder, connection)
        if not (store.started or unstarted):
            raise BadInput(f"{folder}: the run was stopped before it began")
        with connection:
            yield store


def episodes_of(folder: Path) -> Iterator[Episode]:
    with read_run(folder) as store:
        yield from store.episodes()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other processes from writing a run there."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{folder}: another process is writing this run") from None
        except OSError as error:
            raise BadInput(f"{folder}: cannot be a run folder: {error.strerror}") from None
        yield


@contextmanager
def write_run(folder: Path) -> Iterator[Store]:
    """A new or existing run, locked against other writers."""
    with locked(folder), _errors(folder), closing(apsw.Connection(str(folder / FILE))) as connection:
        store = Store(folder, connection)
        _let_readers_in(store)
        if store.started:
            connection.execute(_LATER_TABLES)
        try:
            yield store
        finally:
            with suppress(apsw.Error):  # at rest it is one file, which opens even where nothing can be written
                connection.set_busy_timeout(0)
                connection.pragma("journal_mode", "delete")


def _let_readers_in(store: Store) -> None:
    """In WAL mode nobody waits for a reader, but the change to it must wait for those that are there."""
    store.connection.set_busy_timeout(1000)
    for waited in range(_PATIENCE):
        try:
            store.connection.execute("pragma journal_mode = wal; pragma synchronous = normal").fetchall()
            break
        except apsw.BusyError:
            if waited == _PATIENCE - 1:
                raise
            if not waited:
                log.warning("%s: waiting for a program that is reading it, such as `view` or `export`", store.folder)
    store.connection.set_busy_timeout(10_000)


@contextmanager
def _errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (apsw.FullError, apsw.IOError) as error:
        raise StoreError(
            f"{folder}: {error}. Finished episodes are kept: make room on the disk, then run the same command again"
        ) from None
    except apsw.BusyError:
        raise StoreError(f"{folder}: another program keeps the run locked; try again") from None
    except (
        apsw.NotADBError,
        apsw.CorruptError,
        apsw.CantOpenError,
        apsw.ReadOnlyError,
        apsw.SQLError,
        zlib.error,
    ) as error:
        raise BadInput(f"{folder / FILE}: {error}") from None
