"""A real tokenizer and a small random model, made on the spot, with chat templates of three kinds."""

import asyncio
import json

import torch
from support import write_world
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from forkyard import run_recipe
from forkyard.train.recipes.recipe import Recipe

_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOL = {"type": "function", "function": {"name": "sql", "description": "Run SQL.", "parameters": _QUERY}}
_TURNS = """
{%- for m in messages %}{{ '<|start|>' + m.role + '\\n' }}
{%- if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}
{{- m.content + '<|end|>\\n' }}{% endfor %}{{- '<|start|>assistant\\n' }}"""
_TOOLS = "{%%- if tools %%}{{ '<|start|>system\\nAnswer in %s tags. ' + tools | tojson + '<|end|>\\n' }}{%% endif %%}"
TEMPLATES = {
    "compact": _TURNS,
    "hermes": _TOOLS % "<tool_call>" + _TURNS,
    "qwen-xml": _TOOLS % "<tool_call><function=NAME>" + _TURNS + "{{- '<think>\\n' }}",
}


def tokenizer(template="compact"):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        initial_alphabet=alphabet, special_tokens=["<|start|>", "<|end|>"], show_progress=False
    )
    inner.train_from_iterator(["cancel", "the order", "assistant", "user"], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|end|>", chat_template=TEMPLATES.get(template, template)
    )


def save_model(folder, kind="llama", seed=0, **settings):
    torch.manual_seed(seed)
    (words := tokenizer()).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 2048}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    config = AutoConfig.for_model(kind, vocab_size=len(words), eos_token_id=1, **sizes | heads | settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def save_coin(folder):
    """A model that answers the `coin_world` with "cancel" or "order", about evenly. Only the first passes."""
    world = coin_world(folder / "world")
    lines = [
        {
            "messages": [{"role": "user", "content": f"Task {n}."}, {"role": "assistant", "content": word}],
            "tools": [TOOL],
        }
        for n in range(4)
        for word in ("cancel", "order")
    ]
    (data := folder / "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    stage = {"sft": {"data": str(data), "epochs": 40, "learning_rate": 1e-2}}
    start = save_model(folder / "random", initializer_range=0.02)
    asyncio.run(
        run_recipe(Recipe(world=str(world), model=f"hf/{start}", stages=[stage], evaluate=None), folder / "out")
    )
    return folder / "out" / "model"


def coin_world(folder, says="cancel", train=4, test=3, **task):
    splits = ["train"] * train + ["test"] * test
    tasks = [
        {"id": f"t{n}", "query": f"Task {n}.", "solution": [], "says": [says], "split": split} | task
        for n, split in enumerate(splits)
    ]
    return write_world(folder, tasks=tasks)
