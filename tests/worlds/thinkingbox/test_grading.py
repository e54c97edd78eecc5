"""Running tests: their outcomes, isolation, the judge, fixtures and rubrics."""

import asyncio
import sys

import pytest
from support import call

from forkyard import AttemptError
from forkyard.core.episodes import Check, Reply

pytestmark = pytest.mark.slow


class Judge:
    """Says no to a question with the word `never` in it."""

    def __init__(self, delay=0):
        self.asked, self.delay = [], delay

    async def ask(self, question, text):
        await asyncio.sleep(self.delay)
        self.asked.append((question, text))
        return Check(kind="rubric", subject=question, passed="never" not in question, reason="Because.")

    async def complete(self, messages):
        return messages[-1].content


async def grade(world, judge=None, *calls, task=0):
    async with world.open(world.tasks[task], 0) as attempt:
        for action in (*calls, Reply(text="Done.")):
            await attempt.step(action)
        return await attempt.grade([], judge)


async def test_a_failure_gives_the_assertion_and_the_rows(shed):
    loans = [{"id": 1, "item": "axe"}, {"id": 2, "item": "awl"}]
    golden = [{"id": 2, "item": "awl", "note": "ungraded"}, {"id": 3, "item": "saw"}]
    world = await shed(
        "assert not x.effects['shed']['diff'], 'differs'", init={"shed": {"loans": loans, "golden": golden}}
    )
    verdict = await grade(world, None, *[call("lend", loan={"item": "rake"})] * 2)
    assert [(check.kind, check.passed, check.reason) for check in verdict.checks] == [
        ("test", False, "line 4: differs")
    ]
    assert {d.key["id"]: (d.kind, d.columns) for d in verdict.differences} == {
        1: ("missing", ()),
        3: ("wrong", ("item",)),
        4: ("extra", ()),
    }


async def test_a_returned_value_is_a_reward_and_passes(shed):
    verdict = await grade(await shed("return False"))
    assert (verdict.passed, verdict.checks[0].reason) == (True, "reward 0")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x.effects['garage']", r"(?s)t.py\", line 4.*KeyError: 'garage'"),
        ("print('stuck')\nwhile True: pass", r"(?s)gave no answer in 2 seconds.*stuck"),
        ("import os; os._exit(0)", "the test died"),
        ("raise SystemExit", "SystemExit"),
    ],
)
async def test_any_other_ending_is_an_error(shed, body, message):
    with pytest.raises(AttemptError, match=message):
        await grade(await shed(body, options={"timeout": "2"}))


async def test_tests_share_nothing_and_get_no_keys(shed, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-tests")
    world = await shed(
        "import json, os\nassert not hasattr(json, 'mark') and 'OPENAI_API_KEY' not in os.environ\njson.mark = 1"
    )
    assert [(await grade(world)).passed for _ in range(2)] == [True, True]
    assert "thinkingbox" not in sys.modules


async def test_only_the_test_decides_and_the_judges_time_is_not_counted(shed):
    body = """
        assert not judge.text_yesno(x.response, "never?")
        assert judge.text_yesno_with_motivation("a", "Fine?") == {"answer": True, "motivation": "Because."}
        assert len(judge.drain_decisions()) == 1 and not judge.drain_decisions()
        assert judge.text_yesno("b", "Fine?") and not judge.no_repeat("a", ["b", "c"])
        assert [judge.evaluate_bool("", t) for t in ("Yes, so", "so: YES.", "Yes!", "a yes b")] == [1, 1, 0, 0]
    """
    verdict = await grade(await shed(body, options={"timeout": "2"}), judge := Judge(delay=0.6))
    assert verdict.passed, verdict
    assert judge.asked[0] == ("never?", "Done.")
    assert len({check.subject for check in verdict.checks if check.kind == "rubric"}) == len(judge.asked) == 4


@pytest.mark.parametrize(("last", "passed"), [("True", True), ("x.effects['shed']['loans']", False)])
async def test_without_a_judge_only_what_no_answer_could_mend_fails(shed, last, passed):
    world = await shed(f"assert judge.text_yesno('a', 'A?')\nassert not judge.yesno('B?')\nassert {last}")
    verdict = await grade(world)
    assert (verdict.passed, verdict.unchecked, verdict.failed) == (False, passed, not passed)
    assert [check.passed for check in verdict.checks[1:]] == [None, None]


async def test_fixtures(shed, tmp_path):
    helpers = """
        from contextlib import contextmanager
        @contextmanager
        def ledger(x, size, path):
            yield x.response, size
            open(path, "w").close()
        def size(n):
            return {"n": n}
    """
    outer = {
        "size": {"type": "helpers.size", "n": 1},
        "ledger": {"type": "helpers.ledger", "path": str(tmp_path / "closed")},
        "client": {"type": "thinkingbox.common.SessionClientFixture", "endpoint": "unused"},
    }
    test = '''
        def deep(x, judge, ledger, client):
            """!
            {scenario: shed, query: Hi}
            """
            assert ledger == ("Done.", {"n": 2})
            client.set_session(x.session_id)
            assert client.call_json_tool("shed", "stocktake", {}) == {"hammers": 3}
    '''
    files = {
        "servers/shed/helpers.py": helpers,
        "dataset/test_case/conftest.yaml": {"fixtures": outer},
        "dataset/test_case/a/conftest.yaml": {"fixtures": {"size": {"type": "helpers.size", "n": 2}}},
        "dataset/test_case/a/deep.py": test,
    }
    world = await shed(parameters="x, judge, unknown", files=files)
    assert (await grade(world)).passed
    assert (tmp_path / "closed").exists()
    with pytest.raises(AttemptError, match="gives a fixture 'unknown'"):
        await grade(world, task=1)


async def test_rubrics_and_graders(shed):
    body = """
        from thinkingbox.common.graders import average_reward, match_score
        from thinkingbox.common.rubrics_judge import RubricJudge
        from thinkingbox.fixtures import GeneratedAnswerEvaluator
        C = RubricJudge.Config
        rubrics = [C(criterion="a", weight=3), C(criterion="never", weight=1)]
        rubrics.append(C(criterion="b", weight=1, is_penalty=True))
        rubrics.append(C(criterion="c", weight=0.5, is_penalty=True, penalty_type="multiplicative"))
        result = RubricJudge(judge, x).evaluate(x.response, rubrics)
        assert (result.reward, result.passed, x.metadata["rubric_reward"]) == (0.25, False, 0.25)
        assert average_reward({"a": 1, "b": 0, "c": 1}, {"a": 1, "b": 3}) == 0.25
        assert match_score({"a": 1, "b": 2}, {"a": 1, "b": 3}, partial=True) == 0.5
        assert GeneratedAnswerEvaluator(judge, x).evaluate("Done", ref_doc="the manual")
        GeneratedAnswerEvaluator(judge, x).evaluate("Done", ref_doc="never")
    """
    verdict = await grade(await shed(body), Judge())
    assert not verdict.passed
    assert "give 0.67 of the 0.7 needed" in verdict.checks[0].reason
