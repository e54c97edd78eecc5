"""Keeping a few rows of a database, with every foreign key whole."""

from collections.abc import Sequence

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.worlds.database.starting.workbench import Workbench
from forkyard.worlds.database.tables import ForeignKey, quote, table_named


def take_subset(bench: Workbench, rows: int, root: str | None) -> None:
    """Start from the first rows of `root` and all that refers to them, or of every table. Add what those refer to."""
    owned: set[str] = set()
    if root is not None:
        table = table_named(bench.tables, root)
        if table is None:
            raise BadInput(f"--from: there is no table {root!r}{suggest(root, bench.tables)}")
        root = table.name
        owned = {table.name}
        while more := {key.table for key in bench.foreign_keys if key.parent in owned} - owned:
            owned |= more
    bench.run("create temp table _keep (address text primary key)")
    for name, table in bench.tables.items():
        if name == root or name not in owned:
            order = f"order by {', '.join(map(quote, table.key))}" if table.key else ""
            first = f"select {bench.address(table, 't')} from {bench.names[name]} t {order} limit {rows}"
            bench.run(f"insert into _keep select * from ({first}) first where true on conflict do nothing")
    # Going down into the root itself would follow `referred_by` to every customer.
    _spread(bench, [key for key in bench.foreign_keys if key.parent in owned and key.table != root], "parent", "child")
    _spread(bench, bench.foreign_keys, "child", "parent")
    for name, table in bench.tables.items():
        kept = f"select 1 from _keep where _keep.address = {bench.address(table, 't')}"
        bench.run(f"delete from {bench.names[name]} as t where not exists ({kept})")


def _spread(bench: Workbench, keys: Sequence[ForeignKey], kept: str, added: str) -> None:
    """Follow the keys from one side to the other, until that reaches no new row."""
    while True:
        before = bench.run("select count(*) from _keep")
        for key in keys:
            tables = {"child": bench.tables[key.table], "parent": bench.tables[key.parent]}
            joined = " and ".join(f"parent.{quote(target)} = child.{quote(column)}" for column, target in key.pairs)
            bench.run(
                f"""insert into _keep select {bench.address(tables[added], added)}
                    from {bench.names[key.table]} child join {bench.names[key.parent]} parent on {joined}
                    where {bench.address(tables[kept], kept)} in (select address from _keep) on conflict do nothing"""
            )
        if bench.run("select count(*) from _keep") == before:
            return
