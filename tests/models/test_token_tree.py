"""Whatever the tree shares, splits or moves, a branch gets the logits of a plain forward pass over its own ids."""

import asyncio
import random
import threading
import time

import peft
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from forkyard import Plan
from forkyard.models import batcher, token_tree, tree_attention
from forkyard.models.batcher import Batcher
from forkyard.models.token_model import Request
from forkyard.models.token_tree import Branch, TokenTree, reads_trees

GRANITE = {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "num_local_experts": 0}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 4, "qk_nope_head_dim": 8}
KINDS = {
    "llama": {},
    "granitemoehybrid": GRANITE | {"mamba_n_heads": 4},
    "deepseek_v3": LATENT,
    "nemotron": {},
    "gpt2": {},
}


def network(kind="llama", **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | heads | KINDS[kind] | settings)).eval()


def plain(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids])).logits[0]


@pytest.mark.parametrize(
    ("kind", "tuning"),
    [
        *((kind, tree_attention.CPU._replace(chunk=24, long_run=8, area=200)) for kind in KINDS),
        ("llama", tree_attention.GPU._replace(area=2000)),
    ],
)
@torch.inference_mode()
def test_branches_that_fork_return_and_are_evicted_get_their_own_logits(monkeypatch, kind, tuning):
    monkeypatch.setattr(token_tree, "CACHE_BYTES", 150_000)
    model, rng = network(kind), random.Random(0)
    assert reads_trees(model)
    tree, finished, live, sizes = TokenTree(model), [rng.choices(range(50), k=40)], {}, []
    tree.tuning = tuning
    while len(finished) < 30:
        while len(live) < 6:
            earlier = rng.choice(finished)
            opening = earlier[: rng.choice([1, rng.randint(1, len(earlier)), len(earlier)])]
            live[Branch(opening + rng.choices(range(50), k=rng.choice([0, 1, 5, 30])), longest=1000)] = []
        for branch, logits in tree.next_logits(list(live)).items():
            live[branch].append(logits)
            if rng.random() < 0.85:
                branch.ids.append(rng.randrange(2))
                continue
            seen = torch.stack(live.pop(branch))
            torch.testing.assert_close(seen, plain(model, branch.ids)[-len(seen) :], atol=1e-4, rtol=0)
            finished.append(branch.ids)
        sizes.append(tree.stored.size)
    assert sizes != sorted(sizes), "nothing was evicted"


@torch.inference_mode()
def test_long_unrelated_requests_all_decode_in_one_pass():
    rng, tree = random.Random(0), TokenTree(network(num_hidden_layers=1))
    branches = [Branch([first, *rng.choices(range(50), k=500)]) for first in range(40)]
    while any(len(branch.path) < len(branch.ids) for branch in branches):
        tree.next_logits([branch for branch in branches if len(branch.path) < len(branch.ids)])
    for branch in branches:
        branch.ids.append(0)
    assert len(tree.next_logits(branches)) == 40


@torch.inference_mode()
def test_a_reply_that_repeats_its_prompt_takes_few_passes_and_stays_within_the_context():
    model, passes = network("gpt2", max_position_embeddings=80), []
    tree, branch, seen = TokenTree(model), Branch(list(range(40)), longest=80), []
    hook = model.register_forward_pre_hook(lambda *_: passes.append(1))
    for token in range(41):
        seen.append(tree.next_logits([branch])[branch])
        branch.ids.append(token)
    hook.remove()
    assert len(passes) < 15
    torch.testing.assert_close(torch.stack(seen), plain(model, branch.ids[:-1])[39:], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("shared", "together"), [(0, 2), (90, 8)])
@torch.inference_mode()
def test_requests_wait_while_there_is_no_memory_for_them(monkeypatch, shared, together):
    monkeypatch.setattr(token_tree, "_free_bytes", lambda _: 2 * 250 * 256)  # half of it holds 250 tokens
    tree, sizes = TokenTree(network()), []
    live = [Branch([49] * shared + [number] * (100 - shared)) for number in range(8)]
    while live:
        ready = tree.next_logits(live)
        sizes.append(len(ready))
        for branch in ready:
            branch.ids.append(0)
        live = [branch for branch in live if len(branch.ids) < 105]
    assert max(sizes) == together


@pytest.mark.parametrize("lora", [False, True])
async def test_wide_layers_follow_the_weights_as_they_are_trained(lora):
    model = network(hidden_size=256, intermediate_size=256, num_hidden_layers=1, initializer_range=0.05, mlp_bias=True)
    if lora:
        peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    optimizer, sampler, prompt = torch.optim.SGD(model.parameters(), 0.1), Batcher(model), [3, 4, 5]
    try:
        firsts = []
        for _ in range(2):
            reply = await asyncio.wait_for(sampler.sample(Request(prompt, 4, 1, 1, None, (), 0)), 60)
            logits = model(input_ids=torch.tensor([prompt + reply.ids])).logits[0, 2:-1]
            logprobs = logits.log_softmax(1)[range(4), reply.ids]
            assert reply.logprobs == pytest.approx(logprobs.tolist(), abs=1e-4)
            firsts.append(reply.logprobs[0])
            sampler.forget()
            logprobs.sum().backward()
            optimizer.step()
    finally:
        sampler.close()
    assert abs(firsts[0] - firsts[1]) > 0.01


async def test_a_cancelled_request_leaves_nothing_of_the_old_weights():
    model, begun = network(hidden_size=256, num_hidden_layers=1, initializer_range=0.05), threading.Event()
    hook = model.register_forward_pre_hook(lambda *_: (begun.set(), time.sleep(0.1))[0])
    sampler, request = Batcher(model), Request([3, 4, 5], 1000, 1, 1, None, (), 0)
    try:
        cancelled = asyncio.create_task(sampler.sample(request))
        await asyncio.to_thread(begun.wait, 60)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        sampler.forget()
        hook.remove()
        await asyncio.sleep(0.2)  # in which a pass that went on would copy the old weights again
        model.model.layers[0].self_attn.o_proj.weight.data *= -3
        reply = await sampler.sample(request._replace(max_tokens=1))
    finally:
        sampler.close()
    assert reply.logprobs == pytest.approx([plain(model, [3, 4, 5])[-1].log_softmax(0)[reply.ids[0]].item()], abs=1e-4)


@pytest.mark.parametrize("tuning", [tree_attention.CPU, tree_attention.GPU], ids=["cpu", "gpu"])
@torch.inference_mode()
def test_autocast_changes_the_logits_only_by_rounding(tuning):
    model, ids = network(initializer_range=0.1), list(range(45))
    tree, branches = TokenTree(model), [Branch([*ids, 1]), Branch([*ids, 2, 3])]
    tree.tuning = tuning
    with torch.autocast("cpu", torch.bfloat16):
        found = tree.next_logits(branches[:1]) | tree.next_logits(branches[1:])
    for branch in branches:
        torch.testing.assert_close(found[branch].float(), plain(model, branch.ids)[-1], atol=0.05, rtol=0)


@pytest.mark.parametrize(("top_p", "top_k"), [(1, None), (0.9, None), (0.3, None), (1, 20), (0.8, 20)])
def test_a_batch_draws_what_the_running_sum_of_each_row_gives(top_p, top_k):
    logits = 3 * torch.randn(40, 1000, generator=torch.Generator().manual_seed(0))
    generators = [torch.Generator().manual_seed(seed) for seed in range(40)]
    drawn = batcher._draw(logits, Request([], 1, 0.8, top_p, top_k, (), 0), generators)
    for seed, (token, logprob) in enumerate(drawn):
        chances = (logits[seed].double() / 0.8).softmax(0)
        ranked, order = chances.topk(top_k or 1000)
        kept = order[ranked.cumsum(0) - ranked < top_p * ranked.sum()].sort().values
        share = torch.rand((), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
        assert token == kept[chances[kept].cumsum(0) > share * chances[kept].sum()][0]
        assert logprob == pytest.approx(chances[token].log().item(), abs=1e-4)


def test_a_local_model_plays_more_attempts_at_once_unless_told_otherwise():
    assert Plan(world="orders", model={"name": "hf/m"}).concurrency == 64
    assert Plan(world="orders", model={"name": "hf/m"}, concurrency=16).concurrency == 16
    assert Plan(world="orders", model={"name": "openai/m"}).concurrency == 16


async def test_running_out_of_memory_reads_fewer_requests_together_and_changes_no_sample(monkeypatch):
    model, read = network(), TokenTree.next_logits
    requests = [Request([1, 2, n], 6, 1, 1, 0, (), n) for n in range(8)]

    def cramped(tree, branches):
        if any(len(branch.ids) > 5 and (len(branches) > 2 or branch.ids[2] == 3) for branch in branches):
            raise torch.OutOfMemoryError
        return read(tree, branches)

    async def sampled():
        sampler = Batcher(model)
        try:
            made = await asyncio.gather(*map(sampler.sample, requests), return_exceptions=True)
            return [None if isinstance(sample, Exception) else sample.ids for sample in made]
        finally:
            sampler.close()

    roomy = await sampled()
    monkeypatch.setattr(TokenTree, "next_logits", cramped)
    assert all(roomy) and await sampled() == [*roomy[:3], None, *roomy[4:]]  # that one does not fit alone
