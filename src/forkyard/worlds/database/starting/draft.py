"""Drafting a few tools and tasks from the tables of a user's database."""

import json
import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from forkyard.core.rows import RowChange
from forkyard.worlds.database.starting.workbench import Workbench
from forkyard.worlds.database.statements import Statements
from forkyard.worlds.database.tables import TableSchema, quote

_MAX_TABLES, _MAX_COLUMNS = 12, 3  # tried; a draft is a start, not an interface
_HEAD = '''"""What the agent can do. These are a start: replace them with your product's own actions."""

from forkyard import Database, ToolError, tool

TABLES = {tables}


@tool
def count_rows(db: Database, table: str) -> int:
    """Count the rows of a table."""
    if table not in TABLES:
        raise ToolError(f"The tables are {{', '.join(TABLES)}}.")
    return db.execute(f"select count(*) as n from {{TABLES[table]}}")[0]["n"]
'''
_TOOL = """

@tool
def {name}(db: Database, {parameters}) -> dict[str, object]:
    {doc}
    rows = db.execute({query}, {{{values}}})
    if not rows:
        raise ToolError("There is no such row.")
    return rows[0]
"""
_ON_RESULTS = """\
# These only show the form. Replace them with what your users ask: `result` is SQL that makes the right end state.
# Give about half of them `split: test`, to measure a fix on. `says` lists what the reply must contain.
# Or start a task with `solution: []`, play it, and have `forkyard accept` write its result from a good attempt.
"""


class Draft(NamedTuple):
    """A task, and the source of the tools that it needs."""

    table: str
    tools: dict[str, str]
    task: dict[str, Any]
    result: str = ""  # SQL that does what its solution does


def drafts(bench: Workbench, personal: Collection[tuple[str, str]], spelling: Statements) -> Iterator[Draft]:
    """Counting works on any database. Each other task changes one cell, and may turn out to break a constraint.

    No task quotes a value of the `personal` columns.
    """
    name = next(iter(bench.tables))
    ((rows,),) = bench.run(f"select count(*) from {bench.names[name]}")
    solution = [{"tool": "count_rows", "arguments": {"table": name}}]
    yield Draft(
        "", {}, {"id": "count", "query": f"How many rows has {name}?", "solution": solution, "says": [str(rows)]}
    )
    simple = [table for table in bench.tables.values() if table.key and all(_type(table, key) for key in table.key)]
    simple = [table for table in simple if not any((table.name, key) in personal for key in table.key)]
    for table in simple[:_MAX_TABLES]:
        taken = {*table.key, *table.references, *table.generated}
        free = [c for c in table.types if _type(table, c) and c not in taken]
        free.sort(key=lambda c: ((table.name, c) in personal, not re.search("status|state", c, re.I)))
        for column in free[:_MAX_COLUMNS]:
            draft = _change(bench, table, column, (table.name, column) in personal, spelling)
            if draft:
                yield draft


def _change(bench: Workbench, table: TableSchema, column: str, personal: bool, spelling: Statements) -> Draft | None:
    cells = [f"cast({quote(c)} as text)" if _type(table, c) == "str" else quote(c) for c in (*table.key, column)]
    try:
        rows = bench.run(f"select {', '.join(cells)} from {bench.names[table.name]} order by 1 limit 200")
    except UnicodeDecodeError:  # SQLite keeps bytes in any column
        return None
    if not rows or not all(isinstance(cell, int | str) for cell in rows[0][:-1]):
        return None
    *key, old = rows[0]
    # Another row's value is the likeliest to satisfy a check.
    others = (row[-1] for row in rows if isinstance(row[-1], int | str) and row[-1] != old and len(str(row[-1])) < 80)
    if personal:
        new: int | str = 1 if isinstance(old, int) else "updated"
    else:
        new = next(others, old + 1 if isinstance(old, int) else "updated")
    words = {c: _word(c) for c in (*table.key, column)}
    if len(set(words.values())) < len(words):
        return None
    where = " and ".join(f"{quote(c)} = :{words[c]}" for c in table.key)
    get, put = f"get_{_word(table.name)}"[:64], f"set_{_word(table.name)}_{words[column]}"[:64]
    update = f"update {bench.names[table.name]} set {quote(column)} = :{words[column]} where {where} returning *"
    tools = {
        get: _tool(
            get,
            f"Read a row of {table.name}.",
            f"select * from {bench.names[table.name]} where {where}",
            table,
            table.key,
        ),
        put: _tool(put, f"Change {column} in a row of {table.name}.", update, table, (*table.key, column)),
    }
    which = " and ".join(f"{c} is {value}" for c, value in zip(table.key, key, strict=True))
    task = {
        "id": put.replace("_", "-"),
        "query": f"In {table.name}, where {which}, set {column} to {json.dumps(new, ensure_ascii=False)}.",
        "solution": [{"tool": put, "arguments": dict(zip(words.values(), [*key, new], strict=True))}],
    }
    change = RowChange(table=table.name, before=dict(zip(table.key, key, strict=True)), after={column: new})
    return Draft(table.name, tools, task, spelling.of(table, change))


def _tool(name: str, doc: str, query: str, table: TableSchema, columns: Sequence[str]) -> str:
    return _TOOL.format(
        name=name,
        parameters=", ".join(f"{_word(column)}: {_type(table, column)}" for column in columns),
        doc='""' + json.dumps(doc, ensure_ascii=False) + '""',
        query=repr(query),
        values=", ".join(f'"{_word(column)}": {_word(column)}' for column in columns),
    )


def _type(table: TableSchema, column: str) -> str | None:
    declared = table.types[column]
    if re.search(r"JSON|INTERVAL|POINT|RANGE", declared):
        return None
    if "INT" in declared:
        return "int"
    return "str" if re.search("CHAR|TEXT|UUID|^$", declared) else None


def _word(name: str) -> str:
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return word if word[:1].isalpha() and not keyword.iskeyword(word) and word not in ("db", "rows") else f"the_{word}"


def files(bench: Workbench, chosen: Sequence[Draft]) -> dict[str, str]:
    tables = json.dumps({name: bench.names[name] for name in bench.tables}, indent=4, ensure_ascii=False)
    tools = {name: source for draft in chosen for name, source in draft.tools.items()}
    tasks = yaml.safe_dump([draft.task for draft in chosen], sort_keys=False, allow_unicode=True, width=120)
    return {"tools.py": _HEAD.format(tables=tables) + "".join(tools.values()), "tasks.yaml": tasks}


def result_files(chosen: Sequence[Draft]) -> dict[str, str]:
    """For an application, which brings its own tools."""
    tasks = [
        {"id": draft.task["id"], "query": draft.task["query"], "result": draft.result}
        if draft.result
        else draft.task | {"solution": []}
        for draft in chosen
    ]
    return {"tasks.yaml": _ON_RESULTS + yaml.safe_dump(tasks, sort_keys=False, allow_unicode=True, width=120)}
