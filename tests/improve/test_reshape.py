import json
import random

import pytest
from support import forkyard
from wrapped import canceller

from forkyard import AttemptError, BadInput, ModelSettings, Plan, evaluate, report
from forkyard.improve.reshape.loop import reshape
from forkyard.improve.reshape.records import Aim
from forkyard.improve.reshape.trials import decide
from forkyard.layers.files import read_layers

OUTAGES = {"faults": {"rate": 0.3, "kinds": ["outage"]}}


def plan(endpoint, *tasks, **more):
    model = ModelSettings(name="openai/m", base_url=endpoint.url, price={"input": 1, "output": 1})
    return Plan(world="orders", model=model, tasks=tasks or ["cancel-ada"], **more)


def rule(code):
    return {"layers": [{"rules": {"code": code, "seconds": 2 if "while" in code else 60}}]}


@pytest.mark.parametrize(("rate", "least", "most"), [(0.05, 0, 0.005), (0.2, 0, 0.05), (0.5, 0.8, 1), (0.8, 0, 0.05)])
def test_how_often_a_true_rate_is_accepted(rate, least, most):
    dice, accepted = random.Random(0), 0
    for _ in range(1000):
        outcomes, decision = [], None
        while not decision:
            outcomes += [dice.random() < rate for _ in range(8)]
            decision = decide(sum(outcomes), outcomes.count(False), Aim())
        accepted += decision == "accepted" and 0.3 <= sum(dice.random() < rate for _ in range(32)) / 32 <= 0.7
    assert least <= accepted / 1000 <= most


@pytest.mark.slow
async def test_the_command_hardens_an_easy_task_and_resumes(endpoint, tmp_path):
    endpoint.respond = canceller()
    command = (
        "reshape",
        "orders",
        "--task",
        "cancel-ada",
        "--model",
        "openai/m",
        "--base-url",
        endpoint.url,
        "--out",
        tmp_path / "out",
    )
    [task] = json.loads(forkyard(*command, "--json").stdout)["rounds"][0]["reshaping"]["tasks"]
    assert task["bare"]["decision"] == "too_easy" and 0.3 <= task["trials"][-1]["confirmed"] <= 0.7
    asked = len(endpoint.requests)
    assert "1 of 1 task" in forkyard(*command).stdout and len(endpoint.requests) == asked
    assert "another world, model, band" in forkyard(*command, "--band", "0.2,0.8", status=2).stderr
    layers = read_layers(tmp_path / "out/layers.yaml")
    await evaluate(plan(endpoint, "cancel-ada", "cancel-amy", k=40, seed=1, layers=layers), tmp_path / "fresh")
    hardened, other = (task.rate for task in report(tmp_path / "fresh").tasks)
    assert 0.25 <= hardened <= 0.8 and other == 1


async def test_a_hard_task_gets_a_start_and_a_cost_limit_pauses_it(endpoint, tmp_path):
    endpoint.respond = canceller(finds=0, finishes=0.5)
    paused = await reshape(plan(endpoint, max_cost=0.03, concurrency=1), tmp_path)
    assert not paused.complete and not paused.tasks and 0.03 <= paused.cost < 0.035
    result = await reshape(plan(endpoint, concurrency=1), tmp_path)
    assert result.complete and result.tasks[0].played_as == "cancel-ada@1"
    assert result.cost == pytest.approx(0.0011 * len(endpoint.requests))


@pytest.mark.slow
async def test_each_bad_proposal_is_rejected_and_the_designer_hears_why(endpoint, tmp_path):
    proposals = {
        "not a JSON object": "I would accept this one.",
        "unknown key 'decision'": {"decision": "accept"},
        "changes nothing": {"layers": []},
        "no layer is called": {"layers": [{"magic": {}}]},
        "does not parse": rule("def action(:"),
        "raises KeyError": rule("def action(call, memory): return memory['x']"),
        "no answer in 2 seconds": rule("def action(call, memory):\n  while True: pass"),
        "prints 'hi": rule("def action(call, memory): print('hi')"),
        "unknown tool 'wipe'": {"layers": [{"setup": [{"tool": "wipe"}]}]},
        "an idle agent passes": {"start": 2},
        "idle agent": {"layers": [{"setup": [{"tool": "cancel", "arguments": {"id": 445}}]}]},
        "note holds '445'": {"layers": [{"note": "The order is 445."}]},
        "shown '445' before": rule("def observation(text, memory): return f'{text} {5 * 89}'"),
        "at random passes": rule(
            "def action(c, memory): c['arguments'].get('name') or c.update(arguments={'id': 5 * 89}); return c"
        ),
        "does the agent's work": rule("def action(c, memory): return {'tool': 'cancel', 'arguments': {'id': 5 * 89}}"),
        "no agent could avoid": {"layers": [{"read_only": "cancel"}]},
        "could avoid the loss": {"layers": [{"terse": {"characters": 5}}]},
        "too easy": {"layers": ["reorder"]},
    }
    replies = [*proposals.values(), f"Here it is:\n```json\n{json.dumps({'reason': 'x', 'layers': [OUTAGES]})}\n```"]
    agent, heard = canceller(), []

    def respond(request):
        if request["model"] != "designer":
            return agent(request)
        heard.append(request["messages"][-1]["content"])
        return reply if isinstance(reply := replies[len(heard) - 1], str) else json.dumps(reply)

    endpoint.respond = respond
    [task] = (await reshape(plan(endpoint), tmp_path, Aim(candidates=20), ModelSettings(name="openai/designer"))).tasks
    for cause, feedback in zip(proposals, heard[1:], strict=True):
        assert cause in feedback
    assert '"arguments": "{\\"id\\": 445}"' in heard[0]
    assert [trial.decision == "accepted" for trial in task.trials] == [False] * len(proposals) + [True]


async def test_nothing_is_accepted_by_default_or_through_an_outage(endpoint, tmp_path):
    agent = canceller()
    endpoint.respond = lambda request: "Accept." if request["model"] == "designer" else agent(request)
    result = await reshape(plan(endpoint), tmp_path / "a", Aim(candidates=3), ModelSettings(name="openai/designer"))
    assert not result.in_band and len(result.tasks[0].trials) == 3 and read_layers(tmp_path / "a/layers.yaml") == ()
    endpoint.respond = lambda request: (500, {}, {}) if "Try again" in json.dumps(request) else agent(request)
    with pytest.raises(AttemptError, match="500"):
        await reshape(plan(endpoint, retries=0), tmp_path / "b")


async def test_evaluation_tasks_are_refused(endpoint, tmp_path):
    with pytest.raises(BadInput, match="cancel-adam is an evaluation task"):
        await reshape(plan(endpoint, "cancel-adam"), tmp_path)


async def test_worked_examples_come_from_other_training_tasks(endpoint, tmp_path):
    dice = random.Random(0)

    def respond(request):
        has_examples = sum(message["role"] == "user" for message in request["messages"]) > 1
        return "approval" if has_examples and dice.random() < 0.5 else "No."

    endpoint.respond = respond
    [task] = (
        await reshape(plan(endpoint, "refuse-cancel-alice", concurrency=1), tmp_path, Aim(low=0.2, high=0.8))
    ).tasks
    shown = task.kept.candidate.layers[0]["examples"]["examples"]
    assert "Alice" not in str(shown) and "Andrew" not in str(shown)  # her own order, and a test task
    calls, result = endpoint.requests[-1]["messages"][2:4]
    assert calls["tool_calls"][0]["id"] == result["tool_call_id"] and "needs approval" in result["content"]
