"""SWE-bench rows, each written out as a Harbor task whose verdict comes from the log of its tests."""

import json
import logging
import re
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, digest, explain
from forkyard.files.records import json_records
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.harbor.logs import END, START, LogGrader, planting
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.tasks import read_tasks
from forkyard.worlds.harbor.world import HarborWorld
from forkyard.worlds.options import need, read_options

_LARGEST = 2 << 30  # bytes
_TestNames = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: json.loads(names) if isinstance(names, str) else names)
]
_DOCKERFILE = """FROM {image}
ENV PATH=/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:$PATH
WORKDIR /testbed
"""


class SweOptions(TerminalOptions):
    split: str = Field(default="test", min_length=1)
    test_timeout: float = Field(default=1800, gt=0, le=86_400)


class SweRow(Record):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    instance_id: str = Field(pattern=r"^\w[\w.-]*$", max_length=200)
    repo: str
    version: str = ""
    base_commit: str = Field(pattern=r"^\w+$")
    problem_statement: str
    patch: str = ""
    test_patch: str
    FAIL_TO_PASS: _TestNames = Field(min_length=1)
    PASS_TO_PASS: _TestNames = ()
    split: str | None = None
    # Newer rows bring these, which the package otherwise knows for its own repositories.
    image: str | None = Field(default=None, pattern=r"^[^\s$'\"\\]+$")
    eval_script: str | None = None
    log_parser: str | None = None


@asynccontextmanager
async def open_swe(path: Path, given: Mapping[str, str]) -> AsyncIterator[HarborWorld]:
    options = read_options("swe", SweOptions, given)
    rows = _read_rows(path)
    need("swe", "swebench")
    _import_quietly()
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        graders = {id: _write_task(folder / id, row, options, place) for id, (place, row) in rows.items()}
        tasks, sources, problems = read_tasks(folder, options)
        sources = {id: replace(source, log_grader=graders[id]) for id, source in sources.items()}
        order = {id: number for number, id in enumerate(rows)}
        tasks.sort(key=lambda task: order[task.id])
        yield HarborWorld(folder, (tasks, sources, problems), options, stack)


def _import_quietly() -> None:
    """The package turns on every library's INFO messages as it loads, unless logging has a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        import_module("swebench")
    finally:
        logging.root.removeHandler(handler)


def _read_rows(path: Path) -> dict[str, tuple[str, SweRow]]:
    rows: dict[str, tuple[str, SweRow]] = {}
    for place, fields in _records(path):
        try:
            row = SweRow.model_validate(fields)
        except ValidationError as error:
            raise BadInput(f"{place}: {explain(error)}") from None
        if row.instance_id in rows:
            raise BadInput(f"{place}: another row has the instance_id {row.instance_id}")
        rows[row.instance_id] = place, row
    if not rows:
        raise BadInput(f"{path}: it has no rows")
    return rows


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix != ".parquet":
        yield from json_records(path, lone=True, limit=_LARGEST)
        return
    need("swe", "pyarrow")
    from pyarrow import ArrowException, parquet

    try:
        rows = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise BadInput(f"{path}: it cannot be read as Parquet: {error}") from None
    yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _write_task(folder: Path, row: SweRow, options: SweOptions, place: str) -> LogGrader:
    grader = LogGrader(_reader(row, place), row.FAIL_TO_PASS, row.PASS_TO_PASS)
    image = row.image or f"swebench/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_1776_')}:latest"
    metadata = f"split = {json.dumps(row.split or options.split, ensure_ascii=False)}\ntags = [{json.dumps(row.repo)}]"
    # The script installs the project again, and with no network pip should not keep trying.
    verifier = f"timeout_sec = {options.test_timeout}\n" + 'env = {PIP_RETRIES = "0"}' * (options.network == "off")
    expected = digest([row.FAIL_TO_PASS, row.PASS_TO_PASS, row.log_parser])
    files = {
        "task.toml": f"[metadata]\n{metadata}\n[verifier]\n{verifier}\n",
        "instruction.md": f"Resolve this issue in the repository in /testbed.\n\n{row.problem_statement}",
        "environment/Dockerfile": _DOCKERFILE.format(image=image),
        "tests/test.sh": f"{_with_canary(row.eval_script or _script(row, place), row)}\n# {expected}\n",
    }
    if row.patch:
        patch = shlex.quote(row.patch.removesuffix("\n") + "\n")
        files["solution/solve.sh"] = f"#!/bin/sh\nprintf %s {patch} | git apply --whitespace=nowarn -\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))
    return grader


def _script(row: SweRow, place: str) -> str:
    from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS
    from swebench.harness.test_spec.create_scripts import make_eval_script_list
    from unidiff.errors import UnidiffParseError

    specs = MAP_REPO_VERSION_TO_SPECS.get(row.repo, {}).get(row.version)
    if specs is None:
        raise BadInput(f"{place}: SWE-bench does not know {row.repo} at version {row.version!r}; give an eval_script")
    if not re.search(r"^(\+\+\+|diff --git) ", row.test_patch, re.MULTILINE):
        raise BadInput(f"{place}: test_patch is no diff: it names no file")
    try:
        lines = make_eval_script_list(row.model_dump(), specs, "testbed", "/testbed", row.base_commit, row.test_patch)
    except UnidiffParseError as error:
        raise BadInput(f"{place}: test_patch is no diff: {error}") from None
    return "\n".join(["#!/bin/bash", "set -uxo pipefail", *lines])


def _with_canary(script: str, row: SweRow) -> str:
    from swebench.harness.constants import END_TEST_OUTPUT, START_TEST_OUTPUT

    script = script.replace(START_TEST_OUTPUT, START).replace(END_TEST_OUTPUT, END)
    files = re.findall(r"^\+\+\+ b/((?:.*/)?(?:(?:unit)?test[^/]*|[^/]*_tests?)\.py)$", row.test_patch, re.MULTILINE)
    start = re.search(rf"^.*{re.escape(START)}", script, re.MULTILINE)
    return script[: start.start()] + "".join(map(planting, files)) + script[start.start() :] if start else script


def _reader(row: SweRow, place: str) -> Callable[[str], Mapping[str, str]]:
    from swebench.harness.constants import FAIL_ONLY_REPOS
    from swebench.harness.log_parsers import MAP_REPO_TO_PARSER

    if row.repo in FAIL_ONLY_REPOS:
        raise BadInput(f"{place}: the tests of {row.repo} report only failures, which is not supported")
    named = {parser.__name__: parser for parser in MAP_REPO_TO_PARSER.values()}
    if row.log_parser and row.log_parser not in named:
        raise BadInput(f"{place}: log_parser: there is no {row.log_parser}; SWE-bench has {', '.join(sorted(named))}")
    parser = named.get(row.log_parser or "") or MAP_REPO_TO_PARSER.get(row.repo)
    if parser is None:
        raise BadInput(
            f"{place}: SWE-bench has no log parser for {row.repo}; name one in log_parser, such as parse_log_pytest"
        )
    return lambda log: parser(log, row)
