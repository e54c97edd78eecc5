import json
import re

import pytest
from support import forkyard
from wrapped import canceller

from forkyard import Aim, BadInput, ModelSettings, Plan, evaluate, open_world, read_layers, reshape, skills
from forkyard.improve.skills.records import Method
from forkyard.models.embeddings import DEFAULT, Embedder, nearest
from forkyard.train import rounds

HELPS = {"when": "When a call fails", "do": "Retry it."}
SAME = {"when": "When any call fails", "do": "Retry that call."}
IDLE = {"when": "When you greet", "do": "Be warm."}
OUTAGES = {"faults": {"rate": 0.4, "kinds": ["outage"]}}
METHOD, DESIGNER = Method(embedder="openai/e"), ModelSettings(name="openai/designer")


@pytest.fixture
async def plan(endpoint, monkeypatch):
    """An agent that retries only when a skill tells it to, a designer, and an embedder that knows three words."""
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    agents, endpoint.skills = {True: canceller(retries=True), False: canceller()}, [HELPS, SAME, IDLE]

    def respond(request):
        if "input" in request:
            vectors = [[word in text.lower() for word in ("retry", "warm", "cancel")] for text in request["input"]]
            return 200, {"data": [{"index": n, "embedding": list(map(float, v))} for n, v in enumerate(vectors)]}, {}
        text = request["messages"][0]["content"]
        if request["model"] != "designer":
            return agents["Retry" in text](request)
        if "<passed>" not in text:
            return json.dumps({"layers": [{"faults": {"rate": 0.3, "kinds": ["outage"]}}]})
        return json.dumps({"skills": endpoint.skills}).replace("ID", re.search(r"order (\d+)", text)[1])

    endpoint.respond = respond
    async with open_world("orders") as world:
        ids = [task.id for task in world.tasks if task.id.startswith("cancel") and task.split == "train"][:12]
    return Plan(world="orders", model=ModelSettings(name="openai/m", base_url=endpoint.url), tasks=ids, k=8)


@pytest.mark.slow
async def test_the_command_keeps_what_helps_and_resumes(endpoint, plan, tmp_path):
    await evaluate(plan.model_copy(update={"layers": (OUTAGES,)}), tmp_path / "run")
    command = "skills", tmp_path / "run", "--out", tmp_path / "out", "--embedder", "openai/e"
    result = json.loads(forkyard(*command, "--designer-model", "openai/designer", "--json").stdout)
    [bank] = result["banks"]
    assert [one["fate"] for one in bank["induced"][:4]] == ["kept", "merged", "no_gain", "merged"]
    assert not {one["task"] for one in bank["induced"]} & set(result["set_aside"])
    assert bank["test"]["interval"][0] > 0
    assert read_layers(bank["file"])[0]["skills"]["skills"] == [HELPS]
    asked = sum("messages" in request for request in endpoint.requests)
    assert "1 skill kept" in forkyard(*command, "--designer-model", "openai/designer").stdout
    assert sum("messages" in request for request in endpoint.requests) == asked


@pytest.mark.parametrize(
    ("written", "fates", "reason"),
    [([HELPS | {"do": "Retry order ID."}], {"leaked"}, "shown to help"), ("none", set(), "could be read")],
)
async def test_no_bank_comes_of_an_answer_or_an_unreadable_reply(endpoint, plan, tmp_path, written, fates, reason):
    endpoint.skills = written
    await evaluate(plan.model_copy(update={"layers": (OUTAGES,)}), tmp_path / "run")
    [bank] = (await skills(tmp_path / "run", tmp_path / "out", designer=DESIGNER, method=METHOD)).banks
    assert {one.fate for one in bank.induced} == fates and reason in bank.reason and not bank.file


async def test_both_origins_give_equal_rollouts(plan, tmp_path):
    plan = plan.model_copy(update={"tasks": plan.tasks[:5]})
    await evaluate(plan, tmp_path / "run")
    await reshape(plan, tmp_path / "reshaped", Aim(low=0.1, high=0.9, attempts=8), DESIGNER)
    study = await skills(
        tmp_path / "run", tmp_path / "out", reshaped=tmp_path / "reshaped", designer=DESIGNER, method=METHOD
    )
    bare, reshaped = study.banks
    assert bare.rollouts == reshaped.rollouts == 8 * bare.tasks > 0
    assert bare.contrasts == 0 < reshaped.contrasts


@pytest.mark.slow
async def test_the_next_round_is_played_with_the_skills(plan, tmp_path):
    method = METHOD.model_copy(update={"k": 8})
    plan = plan.model_copy(update={"layers": (OUTAGES,)})
    aim = Aim(low=0.1, high=0.8, attempts=8, candidates=1)
    first, second = (await rounds.reshape_in_rounds(plan, tmp_path, aim, DESIGNER, 2, None, method)).rounds
    assert first.improved and second.reshaping.under[-1]["skills"]["skills"] == [HELPS]
    assert {task.bare.decision for task in second.reshaping.tasks} == {"too_easy"}


async def test_a_run_with_no_model_needs_a_designer(tmp_path):
    await evaluate(Plan(world="orders", agent="idle", tasks=["cancel-ada"]), tmp_path / "run")
    with pytest.raises(BadInput, match="--designer-model"):
        await skills(tmp_path / "run", tmp_path / "out")


async def test_the_layer_shows_the_nearest_skills(endpoint, plan, tmp_path):
    near = {"when": "When asked to cancel", "do": "Look it up."}
    layer = METHOD.model_copy(update={"top": 1}).layer([])
    layer["skills"]["skills"] = [IDLE, near]
    await evaluate(plan.model_copy(update={"layers": (layer,), "tasks": ("cancel-ada",), "k": 1}), tmp_path)
    told = endpoint.requests[-1]["messages"][0]["content"]
    assert "Look it up." in told and "Be warm." not in told


@pytest.mark.slow
async def test_the_default_embedder_retrieves_by_meaning():
    texts = ["When a parcel has left the depot: give its tracking code.", "When money is owed back: issue a refund."]
    async with Embedder(DEFAULT) as embedder:
        vectors = await embedder.embed(texts)
        queries = await embedder.embed(["Where is my package?", "I was charged twice."])
    assert [nearest(query, vectors, 1) for query in queries] == [[0], [1]]
