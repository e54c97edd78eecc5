import asyncio

import pytest
import tiny
import torch

from forkyard import BadInput, Message, ModelSettings, Plan, evaluate, report
from forkyard.core.errors import AttemptError, ContextOverflow
from forkyard.models.codec import sequence
from forkyard.models.registry import Models
from forkyard.rollout.store import read_run

POLICY = Message(role="system", content="A long policy that every attempt shares. " * 4)


async def converse(model, number):
    messages, usage = [POLICY], []
    for turn in range(3):
        messages.append(Message(role="user", content="cancel " * (number % 4 * 5) + str(turn)))
        completion = await model.complete(messages, seed=10 * number + turn)
        messages.append(completion.message)
        usage.append(completion.usage)
    return messages, usage


def recomputed(network, messages, temperature):
    """The last reply's log-probabilities from one plain forward pass, with no cache, batch or padding."""
    ids, count = torch.tensor(sequence(messages)), len(messages[-1].tokens.sampled)
    with torch.no_grad():
        logits = network(ids[None]).logits[0, -count - 1 : -1]
    return (logits / temperature).log_softmax(1).gather(1, ids[-count:, None])[:, 0].tolist()


@pytest.mark.parametrize("architecture", [{}, {"kind": "mistral", "sliding_window": 16}], ids=["full", "sliding"])
async def test_batching_and_caching_change_no_sample_and_no_probability(tmp_path, architecture):
    name = f"hf/{tiny.save_model(tmp_path, **architecture)}"
    settings = [ModelSettings(name=name, temperature=0.7, max_tokens=3 + 9 * number) for number in range(8)]
    async with Models(0) as models:
        together = await asyncio.gather(*(converse(models.open(s), number) for number, s in enumerate(settings)))
        network = models.weights[name].batcher.model
    async with Models(0) as models:
        alone, _ = await converse(models.open(settings[5]), 5)
    assert sequence(together[5][0]) == sequence(alone)
    for messages, _ in together:
        assert messages[-1].tokens.logprobs == pytest.approx(recomputed(network, messages, 0.7), abs=1e-3)


async def test_concurrent_attempts_share_forward_passes_and_their_prompt(tmp_path):
    settings = ModelSettings(name=f"hf/{tiny.save_model(tmp_path)}", max_tokens=5)
    async with Models(0) as models:
        model, passes = models.open(settings), []
        network = models.weights[settings.name].batcher.model
        network.register_forward_pre_hook(
            lambda _, __, given: passes.append(given["input_ids"].shape), with_kwargs=True
        )
        results = await asyncio.gather(*(converse(model, 4 * number) for number in range(8)))
    usage = [one for _, calls in results for one in calls]
    assert len(passes) < sum(one.output for one in usage) / 3
    assert sum(rows * width for rows, width in passes) < sum(one.input for one in usage) / 4
    assert sum(one.cached for one in usage) > sum(one.input for one in usage) * 0.8


async def test_greedy_and_a_narrow_top_p_agree_and_a_long_prompt_overflows(tmp_path):
    name = f"hf/{tiny.save_model(tmp_path)}"
    async with Models(0) as models:
        greedy, narrow = (
            models.open(ModelSettings(name=name, max_tokens=6, **s)) for s in ({"temperature": 0}, {"top_p": 1e-9})
        )
        first, second = [(await model.complete([POLICY])).message.tokens.sampled for model in (greedy, narrow)]
        assert first == second
        with pytest.raises(ContextOverflow, match="holds 2048"):
            await greedy.complete([Message(role="user", content="x" * 3000)])


async def test_logits_that_are_not_finite_are_an_error_even_when_greedy(tmp_path):
    settings = ModelSettings(name=f"hf/{tiny.save_model(tmp_path)}", temperature=0)
    async with Models(0) as models:
        model = models.open(settings)
        models.weights[settings.name].batcher.model.lm_head.weight.data[5] = torch.inf
        with pytest.raises(AttemptError, match="not finite"):
            await model.complete([POLICY])


async def test_a_resume_notices_other_weights_in_the_same_folder(tmp_path):
    model = ModelSettings(name=f"hf/{tiny.save_model(tmp_path / 'model')}", max_tokens=2)
    plan = Plan(world="orders", model=model, tasks=["cancel-ada"])
    await evaluate(plan, tmp_path / "run")
    tiny.save_model(tmp_path / "model", seed=1)
    with pytest.raises(BadInput, match=r"the content of hf/.*: changed"):
        await evaluate(plan, tmp_path / "run")


@pytest.mark.slow
async def test_smollm2_sometimes_solves_orders_and_its_ids_are_stored(tmp_path):
    model = ModelSettings(name="hf/HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=24)
    plan = Plan(
        world="orders", model=model, tasks=["cancel-ada", "cancel-alan", "refuse-cancel-alice"], k=8, max_steps=4
    )
    await evaluate(plan, tmp_path)
    result = report(tmp_path)
    assert result.complete and 0 < result.passed < result.planned
    async with Models(0) as models:
        network = models.open(model) and models.weights[model.name].batcher.model
    with read_run(tmp_path) as store:
        messages = next(episode for episode in store.episodes() if episode.outcome == "pass").messages
    assert messages[-1].tokens.logprobs == pytest.approx(recomputed(network, messages, 1), abs=1e-3)
