"""Worlds whose state is a database, graded by the rows that changed.

A `Backend` makes private copies, and its `Driver` reads and writes them in a worker process. Every backend reports the
same row changes, so one grader serves all, and it never reads the database. When a call changes many rows,
`core/rows.py` packs them in blocks, which are unpacked only as they are read.

For SQLite tools that take `db`, an attempt's state is the pages that differ from a read-only file, served through an
apsw VFS (`sqlite/pages.py`). Code with its own connection needs a real file, which is scanned after each write, or a
PostgreSQL clone. Each backend's `recycling.py` restores what the last attempt wrote, so that it need not copy the whole
database.
"""
