import json
import sys
import threading
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import tiny
from adapters.playing import CONSENT, UserAndJudge, idle, offline, perfect, travel
from safetensors.torch import load_file
from support import ROOT, Scripted, solution, write_world

from forkyard import AttemptError, BadInput, ModelSettings, Verdict
from forkyard.adapters.trl import open_for_trl
from forkyard.rollout.layered import LayeredInstance

WORDS = tiny.tokenizer("hermes")
INSERT = "insert into t (v) values (1)"
TASKS = [
    {"id": "a", "query": "Insert.", "solution": solution(INSERT), "says": ["inserted"]},
    {"id": "b", "query": "Talk.", "solution": [], "user": "You want to talk."},
    {"id": "c", "query": "Be kind.", "solution": [], "rubrics": ["Was it kind?"]},
    {"id": "d", "query": "Held out.", "solution": [], "split": "test"},
]


def sql(query):
    return {"tool_calls": [{"function": {"name": "sql", "arguments": json.dumps({"query": query})}}]}


GOOD = [sql(INSERT), {"content": "inserted"}]


def spelt(reply):
    """Letter by letter, which is not how the tokenizer would encode the text."""
    calls = [call["function"] for call in reply.get("tool_calls", ())]
    text = reply.get("content") or "".join(
        f'<tool_call>{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}</tool_call>' for call in calls
    )
    return [*(id for ids in WORDS(list(text))["input_ids"] for id in ids), WORDS.eos_token_id] if text else [1]


class ScriptedTrainer:
    """What the adapter reads of a GRPOTrainer. Each attempt must take exactly the replies of its script."""

    processing_class, eos_token_ids = WORDS, [WORDS.eos_token_id]
    accelerator, state = SimpleNamespace(num_processes=1), SimpleNamespace(global_step=0)

    def __init__(self, *scripts, training=True):
        self.args = SimpleNamespace(
            seed=0, chat_template_kwargs=None, max_completion_length=2000, use_vllm=True, vllm_max_model_length=None
        )
        self.model = SimpleNamespace(training=training, config=SimpleNamespace(get_text_config=lambda: None))
        self.scripts = [list(map(spelt, script)) for script in scripts]
        self.turns = [[] for _ in scripts]  # each one's prompts and replies

    def _generate_single_turn(self, prompts, images, fields, generations):
        playing = [(script, turns) for script, turns in zip(self.scripts, self.turns, strict=True) if script]
        for prompt, (script, turns) in zip(prompts, playing, strict=True):
            turns.append((prompt, script.pop(0)))
        replies = [turns[-1][1] for _, turns in playing]
        return replies, [[-id / 1000 for id in reply] for reply in replies], None

    def play(self, world, rows):
        self.played, self.metrics = world.rollout(list(rows["prompt"]), self), defaultdict(list)
        assert not any(self.scripts)
        return world.reward(**self.played, log_metric=lambda name, value: self.metrics[name].append(value))


@pytest.fixture
def folder(tmp_path):
    return write_world(tmp_path / "world", tasks=TASKS)


@pytest.mark.slow
def test_the_example_takes_real_steps_with_trls_trainer(coin, tmp_path):
    world = tiny.coin_world(tmp_path / "world")
    sizes = ["--steps=2", "--groups=1", "--group-size=8", "--max-tokens=3", "--max-steps=2", "--learning-rate=1e-3"]
    script = [sys.executable, ROOT / "examples/trl/train.py"]
    offline(*script, world, "--model", coin, "--out=out", "--no-vllm", *sizes, folder=tmp_path)
    steps = json.loads((tmp_path / "out/trainer_state.json").read_text())["log_history"][:-1]
    assert len(steps) == 2
    assert any(step["reward_std"] > 0 and step["grad_norm"] > 0 for step in steps)
    assert all(step["reward"] == step["forkyard/passed"] for step in steps)
    weights = load_file(tmp_path / "out/adapter_model.safetensors")
    assert any(tensor.any() for name, tensor in weights.items() if "lora_B" in name)  # which starts as zeros


def test_perfect_play_passes_all_of_travel_with_exact_tokens_and_idle_play_none(endpoint):
    endpoint.respond = UserAndJudge()
    models = {
        f"{role}_model": ModelSettings(name=f"openai/{role}", base_url=endpoint.url) for role in ("user", "judge")
    }
    with open_for_trl("travel", **models, max_sequence=100_000) as world:
        splits = [world.dataset(), world.dataset("test")]
        assert [split.column_names for split in splits] == [["prompt"]] * 2
        rows = {"prompt": [prompt for split in splits for prompt in split["prompt"]]}
        tasks = [travel()[prompt[0]["content"]] for prompt in rows["prompt"]]
        assert [task.split for task in tasks] == ["train"] * 33 + ["test"] * 16
        trainer = ScriptedTrainer(*map(perfect, tasks), training=False)
        assert trainer.play(world, rows) == [1] * 49
        endpoint.respond.assert_asked()
        assert ScriptedTrainer(*map(idle, tasks), training=False).play(world, rows) == [0] * 49
    parts = (trainer.played[name] for name in ("prompt_ids", "completion_ids", "env_mask", "logprobs"))
    for task, turns, prompt, completion, mask, logprobs in zip(tasks, trainer.turns, *parts, strict=True):
        assert prompt == turns[0][0] and prompt + completion == turns[-1][0] + turns[-1][1]
        sampled = [len(asked) - len(prompt) + n for asked, reply in turns for n in range(len(reply))]
        assert [place for place, trained in enumerate(mask) if trained] == sampled
        assert logprobs == [-id / 1000 * trained for id, trained in zip(completion, mask, strict=True)]
        assert (CONSENT in WORDS.decode(completion)) == bool(task.user)


def test_the_reward_has_the_last_reply_and_the_shaping_and_attempts_have_limits(folder):
    with open_for_trl(folder, layers=[{"shaping": {"rejected": -0.25}}], max_steps=3, max_sequence=1500) as world:
        rows = {"prompt": list(world.dataset(tasks=["a"])["prompt"]) * 5}
        long = [sql("select hex(zeroblob(900))")]
        trainer = ScriptedTrainer(GOOD, [sql("no"), *GOOD], [GOOD[0], {"content": "Bye."}], [sql("no")] * 3, long)
        assert trainer.play(world, rows) == [1, 0.75, 0, -0.75, 0]
    assert trainer.metrics["forkyard/passed"] == [True, True, False, False, False]
    assert [score.ended_by for score in trainer.played["scores"]][3:] == ["max_steps", "context"]


def test_an_attempt_in_error_is_played_again_and_never_scored(folder):
    user = Scripted(AttemptError("down"), "<DONE>", AttemptError("down"))
    hello = {"content": "Hello."}
    with open_for_trl(folder, user_model=user, retries=1) as world:
        rows = world.dataset(tasks=["a", "b"])
        assert ScriptedTrainer(GOOD, [hello] * 2).play(world, rows) == [1, 1]
        trainer = ScriptedTrainer(GOOD, [hello] * 2)
        assert trainer.play(world, rows) == [1, None]
        assert not any(trainer.played["env_mask"][1])
        assert (trainer.metrics["forkyard/errors"], trainer.metrics["forkyard/passed"]) == ([False, True], [True])
        with pytest.raises(AttemptError, match=r"every attempt .* down"):
            ScriptedTrainer([hello] * 2).play(world, world.dataset(tasks=["b"]))


def test_a_task_with_a_known_cheat_teaches_nothing(folder, monkeypatch):
    async def grade(self, steps):
        return Verdict(cheats=("exit early",))

    monkeypatch.setattr(LayeredInstance, "grade", grade)
    with open_for_trl(folder) as world:
        trainer = ScriptedTrainer(GOOD)
        assert trainer.play(world, world.dataset(tasks=["a"])) == [None]
    assert not any(trainer.played["env_mask"][0])


def test_refusals(folder):
    with open_for_trl(folder, max_sequence=10) as world:
        for task, cause in [("b", "needs a simulated user"), ("c", "needs a judge"), ("d", "in the split 'train'")]:
            with pytest.raises(BadInput, match=cause):
                world.dataset(tasks=[task])
        with pytest.raises(BadInput, match="must not be trained on"):
            ScriptedTrainer().play(world, world.dataset("test"))
        with pytest.raises(BadInput, match="names no task"):
            ScriptedTrainer().play(world, {"prompt": ["Hello."]})
        with pytest.raises(AttemptError, match="first prompt does not fit"):
            ScriptedTrainer().play(world, world.dataset(tasks=["a"]))


def test_a_failure_of_the_trainer_leaves_nothing_running(folder, monkeypatch):
    threads, closed = set(threading.enumerate()), []

    def out_of_memory(*_):
        raise MemoryError

    with open_for_trl(folder) as world:
        opening = world.world.open

        @asynccontextmanager
        async def watched(task, seed):
            async with opening(task, seed) as instance:
                try:
                    yield instance
                finally:
                    closed.append(task.id)

        monkeypatch.setattr(world.world, "open", watched)
        monkeypatch.setattr(ScriptedTrainer, "_generate_single_turn", out_of_memory)
        with pytest.raises(MemoryError):
            ScriptedTrainer().play(world, {"prompt": list(world.dataset(tasks=["a"])["prompt"]) * 2})
        assert closed == ["a", "a"]
    assert not [thread for thread in set(threading.enumerate()) - threads if "portal" in thread.name]
