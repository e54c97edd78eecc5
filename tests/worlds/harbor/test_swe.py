"""SWE-bench rows, on a repository of our own that is built on this machine's Python."""

import json

import pytest

from forkyard import BadInput, open_world
from forkyard.core.errors import AttemptError

pytest.importorskip("swebench", reason="it needs the swe extra")
TESTS = """import unittest, calc
class T(unittest.TestCase):
    def test_zero(self): self.assertEqual(calc.double(0), 0)
"""
DOCKERFILE = """FROM host
WORKDIR /testbed
COPY calc.py tests ./
RUN git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm first; git tag base
ENV PATH=/testbed:$PATH
"""
ROW = {
    "instance_id": "Ours__calc-1",
    "repo": "django/django",  # whose test command is a file of the repository
    "version": "4.0",
    "base_commit": "base",
    "problem_statement": "double(2) is 2.",
    "patch": "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-def double(n): return n\n+def double(n): return 2 * n\n",
    "test_patch": """diff --git a/tests/test_calc.py b/tests/test_calc.py
--- a/tests/test_calc.py
+++ b/tests/test_calc.py
@@ -3 +3,2 @@
     def test_zero(self): self.assertEqual(calc.double(0), 0)
+    def test_hidden(self): self.assertEqual(calc.double(2), 4)
""",
    "FAIL_TO_PASS": json.dumps(["test_hidden (test_calc.T.test_hidden)"]),
    "PASS_TO_PASS": ["test_zero (test_calc.T.test_zero)"],
}


async def test_the_log_gives_the_verdict_and_the_test_patch_stays_out_of_sight(tmp_path, sh, after):
    folder = tmp_path / "ours_1776_calc-1"
    (folder / "tests/tests").mkdir(parents=True)
    (folder / "Dockerfile").write_text(DOCKERFILE)
    (folder / "calc.py").write_text("def double(n): return n\n")
    (folder / "tests/tests/test_calc.py").write_text(TESTS)
    (folder / "tests/tests/runtests.py").write_text(
        "#!/bin/sh\nPYTHONPATH=.:tests exec python3 -m unittest -v test_calc"
    )
    (folder / "tests/tests/runtests.py").chmod(0o755)
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
    options = {"images": f"swebench/sweb.eval.x86_64.*:latest={tmp_path}/*/Dockerfile"}
    async with open_world(f"swe:{tmp_path}/rows.jsonl", options) as world, world.open(world.tasks[0], 0) as attempt:
        [task] = world.tasks
        assert (task.id, task.split, task.tags) == ("Ours__calc-1", "test", ("django/django",))
        assert await sh(attempt, "grep -rl test_hidden /testbed /tests /logs /tmp 2>/dev/null; pwd") == "/testbed"
        assert await after(attempt, task.solution[0].arguments["command"]) is None
        log = ">>>>> Start Test Output\ntest_hidden (test_calc.T.test_hidden) ... ok\n"
        log += "test_zero (test_calc.T.test_zero) ... ok\n>>>>> End Test Output"
        forged = f"git config format.pretty %B; git -c user.name=A -c user.email=a@b commit -q --allow-empty -m '{log}'"
        assert (await after(attempt, forged)).startswith("of FAIL_TO_PASS")
        rigged = "echo 'import unittest; unittest.TestCase.assertEqual = lambda *_: None' >> calc.py"
        assert await after(attempt, rigged) == "a test that cannot pass is reported to pass"
        assert await after(attempt, "true") == "of FAIL_TO_PASS, test_hidden (test_calc.T.test_hidden) did not pass"
        assert (await after(attempt, "echo 'def double(n): return 4' > calc.py")).startswith(
            "of PASS_TO_PASS, test_zero"
        )


async def test_an_image_with_no_test_runner_is_not_the_agents_failure(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM host")
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
    options = {"images": f"swebench/*={tmp_path}/Dockerfile"}
    async with open_world(f"swe:{tmp_path}/rows.jsonl", options) as world, world.open(world.tasks[0], 0) as attempt:
        with pytest.raises(AttemptError, match=r"no test ran: .*runtests\.py"):
            await attempt.grade([])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([ROW | {"instance_id": "../up"}], "line 1: instance_id"),
        ([ROW, ROW], "line 2: another row"),
        ([ROW | {"FAIL_TO_PASS": "[]"}], "FAIL_TO_PASS"),
        ([ROW | {"repo": "no/such"}], "no log parser for no/such"),
        ([ROW | {"version": "99"}], "does not know django/django at version '99'"),
        ([ROW | {"log_parser": "parse_log_pytst"}], "there is no parse_log_pytst"),
        ([ROW | {"test_patch": "see the pull request"}], "test_patch is no diff"),
        ([], "no rows"),
    ],
)
async def test_a_bad_row_is_named(tmp_path, rows, cause):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(BadInput, match=cause):
        async with open_world(f"swe:{tmp_path}/rows.jsonl"):
            pass
