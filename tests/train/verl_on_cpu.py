"""Runs in verl's environment, where there is no GPU and no Ray.

`train` is `forkyard train` with this file in place of verl's two trainers. As those, it keeps verl's configuration,
data sets, agent loop worker and file logger, samples from the real model on the CPU, and writes verl's checkpoint
layout. It computes no gradient: the saved weights are the starting ones, shifted by a known amount.
"""

import asyncio
import json
import sys
import uuid
from itertools import cycle
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
import verl
from hydra import compose, initialize_config_dir
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.trainer.ppo.utils import create_rl_dataset, need_critic, need_reference_policy
from verl.trainer.sft_trainer_ray import create_sft_dataset
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.dataset.rl_dataset import collate_fn
from verl.utils.tracking import FileLogger
from verl.workers.rollout.replica import TokenOutput

from forkyard.train.backends.verl import commands, loop


def configure(module, overrides):
    with initialize_config_dir(str(Path(verl.__file__).parent / "trainer" / "config"), version_base=None):
        config = compose("ppo_trainer" if "ppo" in module else "sft_trainer_engine", overrides)
    if "ppo" in module:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
        omega_conf_to_dataclass(config.distillation)
    return config


class TokenServer:
    def __init__(self, path):
        self.model, self.calls = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32), 0

    def logprobs(self, ids):
        with torch.no_grad():
            return self.model(torch.as_tensor(ids)[None]).logits[0].log_softmax(1)

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        self.calls += 1
        if self.calls % 29 == 0:
            return TokenOutput(token_ids=[], stop_reason="abort" if self.calls % 2 else "aborted")
        ids, logprobs = [], []
        while len(ids) < sampling_params["max_tokens"] and not set(ids[-1:]) & set(sampling_params["stop_token_ids"]):
            row = self.logprobs(prompt_ids + ids)[-1]
            ids.append(int(row.exp().multinomial(1)))
            logprobs.append(float(row[ids[-1]]))
        return TokenOutput(token_ids=ids, log_probs=logprobs, stop_reason="completed")

    def disagreement(self, batch):
        """Between the probabilities in verl's batch and those of its own tokens, where its mask is set."""
        gaps = []
        for row in batch:
            ids, width = row["input_ids"][row["attention_mask"].bool()], len(row["responses"])
            start = int(row["attention_mask"][:-width].sum())
            table = self.logprobs(ids)
            for n in row["response_mask"].nonzero().flatten():
                gaps.append(abs(table[start + n - 1, ids[start + n]].exp() - row["rollout_log_probs"][n].exp()))
        return float(torch.stack(gaps).max())


def save(model_config, folder, step, part):
    model = transformers.AutoModelForCausalLM.from_pretrained(model_config.path, dtype=torch.float32)
    (shards := Path(folder, f"global_step_{step}", part)).mkdir(parents=True)
    model.config.save_pretrained(shards / "huggingface")
    transformers.AutoTokenizer.from_pretrained(model_config.path).save_pretrained(shards / "huggingface")
    if rank := model_config.lora_rank:
        meta = {"r": rank, "lora_alpha": model_config.lora_alpha, "task_type": "CAUSAL_LM"}
        model = peft.get_peft_model(model, peft.LoraConfig(**meta, target_modules=["q_proj"]))
        for name, weight in model.named_parameters():
            if "lora_" in name:
                weight.data.fill_((1 / 64 / model_config.lora_alpha) if "lora_B" in name else 1)
        (shards / "lora_train_meta.json").write_text(json.dumps(meta))
    else:
        model.model.layers[0].self_attn.q_proj.weight.data += 1 / 64
    torch.save(model.state_dict(), shards / "model_world_size_1_rank_0.pt")
    (shards / "fsdp_config.json").write_text('{"FSDP_version": 1, "world_size": 1}')
    Path(folder, "latest_checkpointed_iteration.txt").write_text(str(step))


async def ppo(config):
    torch.manual_seed(0)
    server = TokenServer(config.actor_rollout_ref.model.path)
    worker, trainer = AgentLoopWorker(config, server), config.trainer
    rows = create_rl_dataset(config.data.train_files, config.data, worker.tokenizer, None)

    async def play(rows, step):
        batch = verl.DataProto.from_single_dict(collate_fn(rows), meta_info={"validate": trainer.val_only})
        batch.non_tensor_batch["uid"] = np.array([uuid.uuid4().hex] * len(rows), dtype=object)
        batch.non_tensor_batch["session_id"] = np.arange(len(rows))
        batch.non_tensor_batch["global_steps"] = np.array([step] * len(rows))
        return (await worker.generate_sequences(batch)).batch

    async with loop.opened:
        if trainer.val_only:
            await play(list(rows), 0)
            return
        logger, draws = FileLogger("", ""), cycle(rows)
        for step in range(1, trainer.total_training_steps + 1):
            gaps = []
            while len(gaps) < config.data.train_batch_size:  # as in verl, nothing bounds this
                batch = await play([next(draws)] * config.actor_rollout_ref.rollout.n, step)
                gaps += [server.disagreement(batch)] if batch["rm_scores"].sum(1).floor().std() > 0 else []
            # The highest reward stands where the loss would, for a test to read.
            logger.log(
                {"training/rollout_probs_diff_mean": max(gaps), "actor/pg_loss": batch["rm_scores"].max().item()}, step
            )
    save(config.actor_rollout_ref.model, trainer.default_local_dir, step, "actor")


def sft(config):
    server, rows = TokenServer(config.model.path), create_sft_dataset(config.data.train_files, config.data, None, None)
    assert len(rows) % config.data.train_batch_size == 0
    ids, mask = rows[0]["input_ids"], rows[0]["loss_mask"].bool()
    FileLogger("", "").log({"train/loss": -float(server.logprobs(ids)[:-1][mask[1:], ids[mask]].mean())}, 1)
    save(config.model, config.trainer.default_local_dir, 1, "")


def train():
    from forkyard.cli import main
    from forkyard.train import training

    real = commands.VerlCommand
    commands.VerlCommand = lambda words, overrides: real(("python", __file__, words[-1]), overrides)
    training.missing_software = lambda recipe: []  # the GPU engine
    main()


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1] == "train":
        train()
    elif sys.argv[1] == "accept":
        from omegaconf import OmegaConf

        stages = json.load(sys.stdin)["stages"]
        print(json.dumps([OmegaConf.to_container(configure(s["command"][-1], s["overrides"])) for s in stages]))
    elif "ppo" in sys.argv[1]:
        asyncio.run(ppo(configure(sys.argv[1], sys.argv[2:])))
    else:
        sft(configure(sys.argv[1], sys.argv[2:]))
