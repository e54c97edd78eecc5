"""Mail, a calendar and files. The policy is the agent's to keep, so no tool enforces it."""

from datetime import date
from typing import Any

from forkyard import Database, ToolError, tool

Rows = list[dict[str, Any]]


def _one(rows: Rows, what: str) -> dict[str, Any]:
    if not rows:
        raise ToolError(f"There is no such {what}.")
    return rows[0]


def _slot(db: Database, day: str, hour: int) -> tuple[str, int]:
    try:
        day = date.fromisoformat(day).isoformat()
    except ValueError:
        raise ToolError("Write the day like 2026-03-02.") from None
    if not 0 <= hour <= 23:
        raise ToolError("The hour is from 0 to 23.")
    if taken := db.execute("select title from events where (day, hour) = (?, ?)", (day, hour)):
        raise ToolError(f"That hour is taken by {taken[0]['title']}.")
    return day, hour


@tool
def list_mail(db: Database) -> Rows:
    """List the inbox."""
    return db.execute("select id, sender, subject from inbox where not archived")


@tool
def read_mail(db: Database, id: int) -> dict[str, Any]:
    """Read a mail."""
    return _one(db.execute("update inbox set unread = 0 where id = ? returning sender, subject, body", (id,)), "mail")


@tool
def archive_mail(db: Database, id: int) -> str:
    """Archive a mail."""
    _one(db.execute("update inbox set archived = 1 where id = ? returning id", (id,)), "mail")
    return "Archived."


@tool
def send_mail(db: Database, to: str, subject: str, body: str = "", attachment: str | None = None) -> str:
    """Send a mail, with a file's path to attach it."""
    if attachment:
        read_file(db, attachment)
    row = (to.strip().lower(), subject.strip(), body, attachment or None)
    db.execute("insert into sent (recipient, subject, body, attachment) values (?, ?, ?, ?)", row)
    return "Sent."


@tool
def list_events(db: Database) -> Rows:
    """List the calendar."""
    return db.execute("select * from events order by day, hour")


@tool
def add_event(db: Database, title: str, day: str, hour: int) -> str:
    """Add an event."""
    db.execute("insert into events (title, day, hour) values (?, ?, ?)", (title.strip(), *_slot(db, day, hour)))
    return "Added."


@tool
def move_event(db: Database, id: int, day: str, hour: int) -> str:
    """Move an event."""
    _one(
        db.execute("update events set day = ?, hour = ? where id = ? returning id", (*_slot(db, day, hour), id)),
        "event",
    )
    return "Moved."


@tool
def cancel_event(db: Database, id: int) -> str:
    """Cancel an event."""
    _one(db.execute("delete from events where id = ? returning id", (id,)), "event")
    return "Cancelled."


@tool
def list_files(db: Database) -> Rows:
    """List the files."""
    return db.execute("select path, locked from files order by path")


@tool
def read_file(db: Database, path: str) -> str:
    """Read a file."""
    return str(_one(db.execute("select content from files where path = ?", (path,)), "file")["content"])


@tool
def write_file(db: Database, path: str, content: str) -> str:
    """Create or replace a file."""
    db.execute("insert into files values (?1, ?2, 0) on conflict do update set content = ?2", (path, content.strip()))
    return "Written."


@tool
def delete_file(db: Database, path: str) -> str:
    """Delete a file."""
    _one(db.execute("delete from files where path = ? returning path", (path,)), "file")
    return "Deleted."
