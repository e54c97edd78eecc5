"""Which pages of a database were written, by the write-ahead log.

With `wal_log_hints`, the log names every page that changes in a table or an index, even by a read. `pg_rewind` relies
on the same.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import psycopg

_REFERENCE = re.compile(r"blkref #\d+: rel \d+/(\d+)/(\d+) fork (\w+) blk (\d+)")
_RECORDS = """
    select resource_manager = 'Storage' and record_type = 'TRUNCATE', coalesce(block_ref, '')
    from pg_get_wal_records_info('0/0'::pg_lsn + %s::numeric, pg_current_wal_flush_lsn())
    where resource_manager = 'Storage' or strpos(block_ref, %s) > 0"""
_LAYOUT = "select setting::int from pg_settings where name in ('block_size', 'segment_size') order by name"


class WriteAheadLog:
    def __init__(self, admin: psycopg.Connection[Any]) -> None:
        with suppress(psycopg.Error):  # without it, the log never tells
            admin.execute("create extension if not exists pg_walinspect")
        self.page_size, self.pages_a_file = (int(value) for (value,) in admin.execute(_LAYOUT))

    def position(self, admin: psycopg.Connection[Any]) -> int:
        return int(admin.execute("select pg_current_wal_insert_lsn() - '0/0'").fetchall()[0][0])

    def written(self, admin: psycopg.Connection[Any], database: int, since: int) -> dict[str, set[int]]:
        """The offsets of the written pages, for each file of which the log tells them all. It must be flushed."""
        try:
            records = admin.execute(_RECORDS, (since, f"/{database}/")).fetchall()
        except psycopg.Error:  # that part of the log is gone
            return {}
        offsets: dict[str, set[int]] = defaultdict(set)
        for truncates, text in records:
            references = _REFERENCE.findall(text)
            if truncates or len(references) != text.count("blkref"):  # a vacuum cuts pages off without naming them
                return {}
            for owner, relation, fork, block in references:
                if int(owner) == database and fork == "main":  # the maps of free space and visibility change unlogged
                    segment, page = divmod(int(block), self.pages_a_file)
                    offsets[f"{relation}.{segment}" if segment else relation].add(page * self.page_size)
        return dict(offsets)
