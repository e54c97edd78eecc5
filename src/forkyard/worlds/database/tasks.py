"""Reading a database world's tasks, and finding the mistakes that show without playing them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError, field_validator

from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolSpec
from forkyard.core.records import explain, suggest
from forkyard.core.tasks import Problem, Task
from forkyard.files.records import json_records
from forkyard.worlds.database.settings import find_file
from forkyard.worlds.database.tables import TableSchema, table_named
from forkyard.worlds.task_records import tidied, yaml_records

Kind = TypeVar("Kind", bound=Task)
_CHECKS = ("says", "never", "before", "rubrics", "expect")
_LITERAL = re.compile(r"""--.*|"[^"]*"|'((?:[^']|'')*)'|\b(\d+(?:\.\d+)?)\b""")


class DatabaseTask(Task):
    setup: str | None = None
    result: str | None = None  # SQL that makes the right end state, in place of a solution
    expect: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()

    @field_validator("setup", "result", mode="before")
    @classmethod
    def _join_statements(cls, value: object) -> object:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return "\n;".join(value)
        return value

    @property
    def stands_alone(self) -> bool:
        return super().stands_alone and not self.setup

    @property
    def end_values(self) -> Sequence[str]:
        """A plain word in SQL is mostly a state's name, which any instructions may use."""
        found = _LITERAL.findall("\n".join([self.result or "", *self.expect]))
        return [text.replace("''", "'") or number for text, number in found if number or re.search(r"[\d@]", text)]

    def _givens(self) -> list[str | None]:
        return [*super()._givens(), self.setup]


def read_tasks(folder: Path, tools: Sequence[ToolSpec], kind: type[Kind]) -> list[Kind]:
    path = find_file(folder, "tasks.yaml", "tasks.yml", "tasks.jsonl")
    if path is None:
        raise BadInput(f"{folder}: there is no tasks.yaml or tasks.jsonl")
    schemas = {tool.name: tool.parameters for tool in tools}
    tasks = []
    for place, record in json_records(path) if path.suffix.lower() == ".jsonl" else yaml_records(path):
        try:
            tasks.append(kind(**tidied(record, schemas, kind)))
        except ValidationError as error:
            named = f" (task {record['id']})" if isinstance(record.get("id"), str) else ""
            raise BadInput(f"{place}{named}: {explain(error, kind.model_fields)}") from None
    if not tasks:
        raise BadInput(f"{path}: there are no tasks")
    return tasks


def task_problems(
    tasks: Sequence[Task], tools: Sequence[ToolSpec], tables: Mapping[str, TableSchema] | None = None
) -> Iterator[Problem]:
    seen: set[str] = set()
    names = {tool.name for tool in tools}
    unknowable = not tools  # an application's tools are known only once it runs
    for task in tasks:
        messages = ["duplicate id: another task has the same one"] if task.id in seen else []
        seen.add(task.id)
        messages += _empty_checks(task)
        used = {
            "solution": [call.tool for call in task.solution or ()],
            "never": task.never,
            "before": [*task.before, *task.before.values()],
        }
        for key, mentioned in () if unknowable else used.items():
            messages += [f"{key}: unknown tool {n!r}{suggest(n, names)}" for n in mentioned if n not in names]
        if isinstance(task, DatabaseTask):
            messages += _query_problems(task, tables or {})
        elif task.solution is None:
            messages.append("empty check: there is no `solution`; write `solution: []` if nothing should change")
        yield from (Problem(task=task.id, message=message) for message in messages)


def _empty_checks(task: Task) -> Iterator[str]:
    for key in _CHECKS:
        items = getattr(task, key, ())
        if key in task.model_fields_set and not (items and all(item.strip() for item in items)):
            yield f"empty check: `{key}` asks for nothing; fill it in or remove it"


def _query_problems(task: DatabaseTask, tables: Mapping[str, TableSchema]) -> Iterator[str]:
    for name in task.may_change:
        if not table_named(tables, name):
            yield f"may_change: unknown table {name!r}{suggest(name, tables)}"
    if task.solution is None and not (task.expect or task.result):
        yield "empty check: there is neither `solution` nor `expect` nor `result`; `solution: []` means no change"
    if task.result and (task.solution is not None or task.expect):
        yield "`result` takes the place of `solution` and `expect`; keep one of them"
    if task.may_change and not (task.expect or task.result):
        yield "`may_change` has no effect without `expect` or `result`"
