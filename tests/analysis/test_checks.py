import pytest
from support import solution

from forkyard import check

WRITE = solution("insert into t (v) values (1)")
SOUND = {"id": "sound", "query": "Add one.", "solution": WRITE}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"solution": solution("select 1", "delete from nowhere")}, "solution fails at step 2, sql"),
        ({"solution": []}, "an idle agent passes"),
        (
            {"solution": solution("select 1"), "never": ["sql"]},
            "fails the task's own checks: called sql, which the task forbids",
        ),
        ({"expect": ["select count(*) = 0 from t"]}, "an idle agent passes"),
        (
            {"solution": WRITE, "expect": ["select v = 1 from t"]},
            "fails the task's own checks: should not have inserted t",
        ),
        ({"solution": WRITE, "says": []}, "empty check: `says`"),
        ({"solution": WRITE, "rubrics": [" "]}, "empty check: `rubrics`"),
        ({"solution": WRITE, "expect": None}, "empty check: `expect`"),
        ({}, "neither `solution` nor `expect`"),
        ({"solution": WRITE, "id": "sound"}, "duplicate id"),
        ({"solution": WRITE, "query": "add  one.", "split": "test"}, "appears in two splits"),
        ({"solution": [{"tool": "sq"}]}, "solution: unknown tool 'sq' (did you mean 'sql'?)"),
        ({"solution": WRITE, "never": ["wipe"]}, "never: unknown tool 'wipe'"),
        ({"solution": WRITE, "before": {"sql": "login"}}, "before: unknown tool 'login'"),
        ({"expect": ["select 0"], "may_change": ["u"]}, "unknown table 'u'"),
        ({"expect": ["select w from t"]}, "no such column: w"),
        ({"solution": WRITE, "setup": "update t set w = 1"}, "setup fails: no such column: w"),
    ],
)
async def test_a_broken_task_is_named_and_a_sound_one_is_not(make_world, task, message):
    task = {"id": "broken", "query": "Other.", **task}
    problems = await check(await make_world(tasks=[SOUND, task]))
    assert {problem.task for problem in problems} == {task["id"]}
    assert message in problems[0].message


async def test_a_solution_that_is_not_repeatable_is_named_and_one_that_stores_any_clock_is_not(make_world):
    tools = """
        import subprocess, time

        @tool
        def stamp(db):
            real = int(subprocess.check_output(["date", "+%s"]))
            db.execute("insert into t (v) values (?), (?), (random())", [time.time(), real])

        @tool
        def grow(db):
            with open("calls", "a") as file:
                db.execute("insert into t (v) values (0);" * (file.tell() + file.write("x")))
    """
    tasks = [{"id": name, "query": name, "solution": [{"tool": name}]} for name in ("stamp", "grow")]
    (problem,) = await check(await make_world(tools=tools, tasks=tasks))
    assert (problem.task, "not repeatable" in problem.message) == ("grow", True)


async def test_an_unknown_column_is_a_problem_of_the_world(make_world):
    (problem,) = await check(await make_world(tasks=[SOUND], world="stamps: [t.vv]"))
    assert (problem.task, problem.message) == (None, "world.yaml: stamps: unknown column 't.vv' (did you mean 't.v'?)")


async def test_words_or_a_rubric_are_evidence_enough_for_a_refusal(make_world):
    tasks = [{"id": key, "query": key, "solution": [], key: ["Refused?"]} for key in ("says", "rubrics")]
    assert await check(await make_world(tasks=tasks)) == []
