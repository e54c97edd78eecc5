"""Reading the tables of a SQLite database."""

import re
from collections import defaultdict
from collections.abc import Mapping

import apsw

from forkyard.worlds.database.tables import ForeignKey, SearchIndex, TableSchema, quote, table_named

_NAME = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|\w+"""
_TOKEN = re.compile(rf"--[^\n]*|/\*.*?\*/|({_NAME}|\S)", re.DOTALL)
STATE = "(index)"  # the column that says why a row of an index over another table is graded


def read_tables(connection: apsw.Connection) -> dict[str, TableSchema]:
    """The ordinary tables, and those in which full-text tables keep their text."""
    listed = connection.execute(
        r"""select name, wr from pragma_table_list where schema = 'main' and name not like 'sqlite\_%' escape '\'
            and (type = 'table' or type = 'shadow' and name like '%\_content' escape '\') order by name"""
    ).fetchall()
    named = {str(name): _table(connection, str(name), bool(without_rowid)) for name, without_rowid in listed}
    for key in foreign_keys(connection, named):
        named[key.table].references.update({column: (key.parent, target) for column, target in key.pairs})
    return named


def graded_tables(connection: apsw.Connection) -> dict[str, TableSchema]:
    """The tables of `read_tables`, with R-Trees and with the full-text tables that keep only an index.

    The data of a module that Forkyard lacks is in tables that look ordinary to it, and is graded there.
    """
    tables = read_tables(connection)
    virtual = {}
    query = "select name, tbl_name, sql from sqlite_schema where sql like ? || '%'"
    triggers = [(table, _words(sql)) for _, table, sql in connection.execute(query, ("create trigger",))]
    for name, _, sql in list(connection.execute(query, ("create virtual table",))):
        writers = [(table, words) for table, words in triggers if name.lower() in words]
        module, arguments = _module(sql)
        if module in ("rtree", "rtree_i32", "geopoly"):
            types = _types(connection, name)
            types = {"rowid": "INTEGER", **types} if module == "geopoly" else types
            table = TableSchema(name, types, (next(iter(types)),), {}, "rowid", shadow=f"{name}_rowid")
        elif module in ("fts4", "fts5") and "content" in _options(arguments):
            try:
                table = _index(connection, name, module, arguments, writers)
            except apsw.SQLError:  # FTS4 cannot be opened without its tokenizer, which may be the application's own
                continue
        else:
            continue
        owner = _owner(table, tables, [writer for writer, _ in writers])
        if owner:
            table.references[table.key[0]] = owner
        virtual[name] = table
    return tables | virtual


def foreign_keys(connection: apsw.Connection, tables: Mapping[str, TableSchema]) -> list[ForeignKey]:
    """SQLite keeps the parent as it was typed: in any letter case, and perhaps without its columns."""
    keys: dict[tuple[str, str, int], list[tuple[str, str]]] = defaultdict(list)
    for name in tables:
        query = 'select id, "table", "from", "to", seq from pragma_foreign_key_list(?)'
        for number, target, column, to, position in connection.execute(query, (name,)):
            parent = table_named(tables, target)
            if parent:
                spelling = {name.lower(): name for name in parent.types}
                found = spelling.get((to or "".join(parent.key[position : position + 1])).lower())
                if found:
                    keys[name, parent.name, number].append((column, found))
    return [ForeignKey(table, parent, pairs) for (table, parent, _), pairs in keys.items()]


def is_numbered(table: TableSchema) -> bool:
    """Whether its key is its rowid."""
    return bool(table.rowid) and [table.types[column] for column in table.key] == ["INTEGER"]


def _table(connection: apsw.Connection, name: str, without_rowid: bool) -> TableSchema:
    columns = list(connection.execute("select name, upper(type), pk, hidden from pragma_table_xinfo(?)", (name,)))
    types = {column: type for column, type, _, _ in columns}
    key = tuple(column for column, _, position, _ in sorted(columns, key=lambda column: column[2]) if position)
    taken = {column.lower() for column in types}
    rowid = None if without_rowid else next((n for n in ("_rowid_", "rowid", "oid") if n not in taken), None)
    computed = {}
    if any(hidden for *_, hidden in columns):
        sql = connection.execute("select sql from sqlite_schema where name = ?", (name,)).get
        for (column, _, _, hidden), definition in zip(columns, _arguments(_tokens(sql)), strict=False):
            if hidden:
                words = [_plain(token) for token in definition]
                computed[column] = tuple(other for other in types if other.lower() in words[words.index("as") :])
    return TableSchema(name, types, key, {}, rowid, computed=computed)


def _types(connection: apsw.Connection, name: str) -> dict[str, str]:
    return dict(connection.execute("select name, upper(type) from pragma_table_info(?)", (name,)))


def _index(
    connection: apsw.Connection,
    name: str,
    module: str,
    arguments: list[list[str]],
    writers: list[tuple[str, list[str]]],
) -> TableSchema:
    options = _options(arguments)
    columns = tuple(_types(connection, name))
    content = options["content"] if _is_comparable(connection, name, options["content"]) else ""
    own = [words for table, words in writers if table.lower() == content]
    events = {next(word for word in words if word in ("insert", "update", "delete")) for words in own}
    kept = [one for one in arguments if "=" not in one or _plain(one[0]) in ("tokenize", "detail", "notindexed")]
    kept += [[quote(column)] for column in columns if all("=" in one for one in arguments)]  # FTS4 takes the content's
    like = ", ".join(" ".join(one).replace(" = ", "=", 1) for one in kept)
    index = SearchIndex(module, columns, like, content, options.get("content_rowid", "rowid"), len(events) == 3)
    types = {"rowid": "INTEGER", **dict.fromkeys((*columns, STATE) if content else columns, "TEXT")}
    shadow = f"{name}_docsize" if connection.table_exists("main", f"{name}_docsize") else None
    return TableSchema(name, types, ("rowid",), {}, shadow=shadow, search=index)


def _is_comparable(connection: apsw.Connection, name: str, content: str) -> bool:
    """Whether the table behind an index is there, and so is the tokenizer that would find its words."""
    try:
        search = f"select rowid from {quote(name)} where {quote(name)} match 'word' limit 1"
        connection.execute(f"select 1 from {quote(content)} limit 0; {search}").fetchall()
    except (apsw.SQLError, apsw.CorruptError):
        return False
    return True


def _owner(table: TableSchema, tables: Mapping[str, TableSchema], writers: list[str]) -> tuple[str, str] | None:
    """The key that an index's rows are numbered by: of the table that it is declared on, filled from or named after."""
    content = table_named(tables, table.search.content) if table.search else None
    if table.search and content:
        named = [column for column in content.types if column.lower() == table.search.content_rowid]
        if named:
            return content.name, named[0]
        writers = [content.name]
    parts = f"_{table.name.lower()}_"
    alike = [name for name in tables if f"_{name.lower()}_" in parts or f"_{name.lower().removesuffix('s')}_" in parts]
    owners = {name.lower() for name in writers} or set(sorted(alike, key=len)[-1:])
    owner = table_named(tables, owners.pop()) if len(owners) == 1 else None
    return (owner.name, owner.key[0]) if owner and is_numbered(owner) else None


def _module(sql: str) -> tuple[str, list[list[str]]]:
    tokens = _tokens(sql)
    return _plain(tokens[[token.lower() for token in tokens].index("using") + 1]), _arguments(tokens)


def _options(arguments: list[list[str]]) -> dict[str, str]:
    return {_plain(name): _plain("".join(rest[1:])) for name, *rest in filter(None, arguments) if rest[:1] == ["="]}


def _arguments(tokens: list[str]) -> list[list[str]]:
    """What commas divide inside the first brackets."""
    found: list[list[str]] = []
    depth = 0
    for token in tokens:
        if token == ")":
            depth -= 1
        if (token, depth) in (("(", 0), (",", 1)):
            found.append([])
        elif depth:
            found[-1].append(token)
        if token == "(":
            depth += 1
    return found


def _tokens(sql: str) -> list[str]:
    return [token for token in _TOKEN.findall(sql) if token]


def _words(sql: str) -> list[str]:
    return [_plain(token) for token in _tokens(sql)]


def _plain(token: str) -> str:
    return (token[1:-1].replace(token[0] * 2, token[0]) if token.startswith(tuple("'\"`[")) else token).lower()
