import random

import pytest
import tiny
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoConfig
from trl import GRPOConfig, GRPOTrainer

from forkyard import ModelSettings
from forkyard.models.local import load_network
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.backends.embedded.objective import advantages, clipped_loss
from forkyard.train.data import packing
from forkyard.train.data.samples import TrainingSample
from forkyard.train.memory.shape import shape_of
from forkyard.train.recipes.methods import Grpo
from forkyard.train.recipes.recipe import Recipe

PROMPT = 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"))


def learner(folder, stage=None, temperature=None, **settings):
    model, stage = {"name": f"hf/{folder}", "temperature": temperature}, stage or Grpo()
    recipe = Recipe(world="w", model=model, stages=[{"grpo": stage}], **settings)
    return Learner(recipe.model, recipe, stage)


def plain_logprobs(network, sample, temperature=1.0):
    logprobs = (network(input_ids=torch.tensor([sample.ids])).logits[0] / temperature).log_softmax(1)
    return torch.stack([logprobs[position - 1, sample.ids[position]] for position in sample.targets])


def batch(network, drift=0.0, temperature=1.0):
    """Two groups of four. Each has two replies around an observation, and some start alike."""
    rng, samples = random.Random(0), []
    opening = rng.choices(range(2, 250), k=20)
    for rewards in ([1, 0, 0, 1], [0, 0, 1, 0]):
        prompt = opening + rng.choices(range(2, 250), k=PROMPT - 20)
        for advantage in advantages(rewards):
            rest = rng.choices([7, 8], k=3) + rng.choices(range(2, 250), k=rng.randint(6, 12))
            targets = [PROMPT + n for n in range(len(rest)) if n not in (4, 5, 6)]
            sample = TrainingSample(prompt + rest, targets, advantage=advantage)
            exact = plain_logprobs(network, sample, temperature).tolist()
            sample.logprobs = [value + rng.gauss(0, drift) for value in exact]
            samples.append(sample)
    return samples


def gradient(network):
    return torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.requires_grad])


def assert_close(ours, theirs, tolerance=1e-5):
    assert theirs.norm() > 0
    assert (ours - theirs).norm() / theirs.norm() < tolerance


def perturb(network):
    torch.manual_seed(1)
    for weight in network.parameters():
        weight.data += 0.02 * torch.randn_like(weight) * weight.requires_grad


@pytest.mark.parametrize("kl", [0, 0.1])
def test_loss_and_gradients_equal_trls(folder, tmp_path, kl):
    ours = learner(folder, stage := Grpo(kl=kl, clip_high=0.28, dual_clip=1e9), temperature=0.8)  # TRL has no dual clip
    perturb(ours.network)
    samples = batch(ours.network, drift=0.3, temperature=0.8)
    loss = ours.reinforce(samples, stage)["loss"]

    options = {"beta": kl, "epsilon": 0.2, "epsilon_high": 0.28, "temperature": 0.8, "loss_type": "dapo"}
    sizes = {"per_device_train_batch_size": 8, "num_generations": 4, "use_bias_correction_kl": False}
    config = GRPOConfig(tmp_path, use_cpu=True, bf16=False, activation_checkpointing=False, **options, **sizes)
    data = Dataset.from_dict({"prompt": ["a"]})
    trl = GRPOTrainer(str(folder), lambda **_: [], config, data, processing_class=tiny.tokenizer())
    width = max(len(sample.ids) for sample in samples)

    def rows(values, dtype=torch.float32):
        table = torch.zeros(len(samples), width, dtype=dtype)
        for row, sample in zip(table, samples, strict=True):
            row[sample.targets] = torch.as_tensor(values(sample), dtype=dtype)
        return table[:, PROMPT:]

    ids = torch.tensor([sample.ids + [0] * (width - len(sample.ids)) for sample in samples])
    inputs = {
        "prompt_ids": ids[:, :PROMPT],
        "prompt_mask": torch.ones(len(samples), PROMPT, dtype=torch.long),
        "completion_ids": ids[:, PROMPT:],
        "completion_mask": (ids[:, PROMPT:] > 0).long(),
        "tool_mask": rows(lambda sample: 1, torch.long),
        "advantages": torch.tensor([sample.advantage for sample in samples]),
        "old_per_token_logps": rows(lambda sample: sample.logprobs),
        "ref_per_token_logps": rows(lambda sample: plain_logprobs(trl.model, sample, 0.8).detach()),
        "num_items_in_batch": torch.tensor(sum(len(sample.targets) for sample in samples)),
    }
    trl.model.load_state_dict(ours.network.state_dict())
    trl.current_gradient_accumulation_steps = 1
    (theirs := trl.compute_loss(trl.model.train(), inputs)).backward()
    assert trl._metrics["train"]["clip_ratio/region_mean"][0] > 0.1
    assert loss == pytest.approx(theirs.item(), rel=1e-4)
    assert_close(gradient(ours.network), gradient(trl.model))


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("llama", {}, {}),
        ("llama", {"attention_dropout": 0.5}, {"lora": {"rank": 4}, "recompute": True}),
        ("qwen3", {"head_dim": 8}, {"recompute": True}),
        ("opt", {"ffn_dim": 64, "word_embed_proj_dim": 32, "dropout": 0.5}, {"recompute": True}),
        ("mistral", {"sliding_window": 8}, {}),
    ],
)
def test_shared_prompt_gradients_equal_plain_ones(tmp_path, monkeypatch, kind, config, options):
    ours = learner(tiny.save_model(tmp_path, kind, **config), **options)
    perturb(network := ours.network)
    samples, read = batch(network, drift=0.3), []
    hook = network.get_input_embeddings().register_forward_hook(lambda _, ids, out: read.append(ids[0].numel()))
    ours.reinforce(samples, Grpo())
    hook.remove()
    shared, tokens = gradient(network), sum(len(sample.targets) for sample in samples)
    network.zero_grad()
    for sample in samples:
        old, advantage = torch.tensor(sample.logprobs), torch.tensor(sample.advantage)
        (clipped_loss(plain_logprobs(network, sample), old, advantage, Grpo()).sum() / tokens).backward()
    assert_close(shared, gradient(network))
    prefixes = {tuple(sample.ids[:end]) for sample in samples for end in range(1, len(sample.ids))}
    assert sum(read) == (sum(len(sample.ids) - 1 for sample in samples) if kind == "mistral" else len(prefixes))


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("granite", {"logits_scaling": 4.0}, {"lora": {"rank": 4}, "recompute": True}),
        ("gemma2", {"final_logit_softcapping": 1.0, "head_dim": 8}, {}),
    ],
)
def test_logits_in_chunks_give_the_same_gradient(tmp_path, monkeypatch, kind, config, options):
    ours = learner(tiny.save_model(tmp_path, kind, **config), **options)
    perturb(network := ours.network)
    samples, rows = batch(network, drift=0.3), []
    ours.reinforce(samples, Grpo())
    whole = gradient(network)
    network.zero_grad()
    monkeypatch.setattr(packing, "LOGIT_ROWS", 2)
    network.get_output_embeddings().register_forward_hook(lambda _, given, logits: rows.append(logits.shape[1]))
    ours.reinforce(samples, Grpo())
    assert_close(whole, gradient(network))
    assert max(rows) == 2


def test_recomputing_keeps_less_for_the_backward_pass(folder):
    def kept(**options):
        ours, sizes = learner(folder, lora={}, **options), []
        samples = batch(ours.network)
        with torch.autograd.graph.saved_tensors_hooks(lambda one: sizes.append(one.numel()) or one, lambda one: one):
            ours.imitate(samples)
        return len(sizes)

    assert kept(recompute=True) < kept() / 4


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
        ("gemma4_text", {"head_dim": 8, "global_head_dim": 16, "vocab_size_per_layer_input": 300}),
        ("gpt2", {}),
    ],
)
def test_other_families_adapters_are_counted_and_merged(tmp_path, kind, config):
    ours = learner(tiny.save_model(tmp_path, kind, **config), lora={"rank": 4})
    assert 4 * shape_of(f"hf/{tmp_path}").edges == sum(weight.numel() for weight in ours.trained.values())
    perturb(ours.network)
    sample = batch(ours.network)[0]
    ours.save(tmp_path / "model")
    saved = plain_logprobs(load_network(ModelSettings(name=f"hf/{tmp_path / 'model'}")), sample)
    assert saved.tolist() == pytest.approx(sample.logprobs, abs=1e-3)


def test_running_out_of_memory_shrinks_the_pack_and_then_recomputes_and_loses_nothing(folder):
    ours = learner(folder)
    samples = batch(network := ours.network, drift=0.3)
    figures, whole = ours.reinforce(samples, Grpo()), gradient(network)
    limits = {False: 10**6, True: 10**6}  # on a pack's tokens, by whether it is recomputed

    def run_out(gradient):
        """Half-way through the backward pass, when the later layers have their gradients."""
        if ours.fitter.latest.size > limits[ours.fitter.recomputing]:
            raise torch.OutOfMemoryError

    network.model.layers[0].mlp.up_proj.weight.register_hook(run_out)
    longest = max(len(sample.ids) for sample in samples)
    for plain in (longest, 1):
        limits |= {False: plain, True: longest}
        network.zero_grad()
        assert ours.reinforce(samples, Grpo()) == pytest.approx(figures, abs=1e-5)
        assert_close(whole, gradient(network))
        assert (ours.fitter.plain < longest) == (plain == 1)
    limits[True] = 1
    with pytest.raises(torch.OutOfMemoryError):
        ours.reinforce(samples, Grpo())


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_model_that_ran_in_bfloat16_is_saved_so_with_what_it_learnt(folder, tmp_path, lora, bf16):
    def flat(weights):
        return torch.cat([weights[name].flatten().float() for name in sorted(weights) if "_proj" in name])

    start = load_network(ModelSettings(name=f"hf/{folder}"), torch.bfloat16)
    start.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    ours = learner(tmp_path, lora=lora, bf16=bf16)
    for name, weight in ours.trained.items():  # each weight moves by 1e-4, far less than a step of bfloat16
        weight.data = torch.full_like(weight, (1e-4 / 32) ** 0.5) if "lora_" in name else weight.data + 1e-4
    ours.save(tmp_path / "model")
    saved = load_file(tmp_path / "model/model.safetensors")
    assert {weight.dtype for weight in saved.values()} == {torch.bfloat16 if bf16 else torch.float32}
    assert AutoConfig.from_pretrained(tmp_path / "model").dtype == (torch.bfloat16 if bf16 else torch.float32)
    assert (flat(saved) - flat(start.state_dict())).mean().item() == pytest.approx(1e-4, rel=0.15)


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from([5, 6]), min_size=2, max_size=8), min_size=1, max_size=8), st.integers(1, 20))
def test_any_packing_gives_the_plain_logprobs(folder, sequences, size):
    network = load_network(ModelSettings(name=f"hf/{folder}"))
    samples = [TrainingSample(ids, list(range(len(ids) // 2, len(ids) - (len(ids) > 4)))) for ids in sequences]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "COMFORTABLE", size)
        patch.setattr(packing, "LOGIT_ROWS", 3)
        packs = list(packing.packs(samples, 2 * size))
        found = [pack.logprobs(network) for pack in packs]
    assert sum(len(pack.samples) for pack in packs) == len(samples)
    for pack, logprobs in zip(packs, found, strict=True):
        plain = torch.cat([plain_logprobs(network, sample) for sample in pack.samples])
        assert torch.allclose(logprobs, plain, atol=1e-4)


def test_advantages_use_the_sample_deviation():
    assert advantages([1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], rel=1e-5)


def test_the_loss_is_clipped_on_both_sides_and_capped():
    ratio, advantage = torch.tensor([1.5, 0.5, 0.5, 2.0, 10.0]), torch.tensor([1.0, 1, -1, -1, -1])
    loss = clipped_loss(ratio.log(), torch.zeros(5), advantage, Grpo())
    assert loss.tolist() == pytest.approx([-1.2, -0.5, 0.8, 2.0, 3.0])


def test_an_adapter_is_measured_against_its_base_and_merged_when_saved(folder, tmp_path):
    ours = learner(folder, stage := Grpo(kl=0.1), lora={"rank": 4})
    assert ours.reinforce(batch(ours.network), stage)["kl"] == pytest.approx(0, abs=1e-6)
    perturb(ours.network)
    samples = batch(ours.network)
    assert ours.reinforce(samples, stage)["kl"] > 1e-3
    ours.save(tmp_path / "model")
    saved = plain_logprobs(load_network(ModelSettings(name=f"hf/{tmp_path / 'model'}")), samples[0])
    assert saved.tolist() == pytest.approx(samples[0].logprobs, abs=1e-4)


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_bf16_follows_float32_and_keeps_what_it_trains_in_float32(folder, lora):
    exact, rounded = learner(folder, lora=lora), learner(folder, lora=lora, bf16=True)
    samples = batch(exact.network)
    exact.reinforce(samples, Grpo())
    assert 1e-4 < rounded.reinforce(samples, Grpo())["ratio_error"] < 0.05
    assert {weight.dtype for weight in rounded.trained.values()} == {torch.float32}
    assert_close(gradient(rounded.network), gradient(exact.network), 0.1)


def test_an_adapter_on_bf16_starts_from_what_an_earlier_stage_taught(folder, tmp_path):
    def flat(network):
        return torch.cat([w.flatten().float().cpu() for name, w in network.named_parameters() if "lora_" not in name])

    network = load_network(ModelSettings(name=f"hf/{folder}"), torch.bfloat16).float()
    untrained = flat(network)
    for weight in network.parameters():
        weight.data *= 1.001  # less than half a step of bfloat16
    network.save_pretrained(tmp_path)
    taught, kept = flat(network) - untrained, flat(learner(tmp_path, lora={}, bf16=True).network) - untrained
    assert (kept @ taught / (taught @ taught)).item() == pytest.approx(1, abs=0.1)
