"""A recipe in verl's words. Nothing here imports verl, so a dry run needs none."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from forkyard.train.recipes.methods import Grpo, Supervised
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import StageJob

ROWS, LOOP, CHECKPOINTS, METRICS = "rows.jsonl", "agent_loop.yaml", "checkpoints", "metrics.jsonl"
MODEL = "model.json"  # beside the rows: the settings that turn their images into tensors
_PPO = ("python", "-m", "verl.trainer.main_ppo")


class VerlCommand(NamedTuple):
    command: tuple[str, ...]
    overrides: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return [*self.command, *self.overrides]


def for_evaluation(recipe: Recipe, model: str, folder: Path) -> VerlCommand:
    """verl's validation alone: a row for each attempt, sampled as in training."""
    stage = Grpo(groups=recipe.cluster.gpus, steps=1)
    command, overrides = for_grpo(recipe.model_copy(update={"lora": None}), StageJob(model, folder, folder), stage)
    alone = {"val_before_train": True, "val_only": True, "resume_mode": "disable", "logger": ["console"]}
    return VerlCommand(command, (*overrides, *_spell({"trainer": alone})))


def for_grpo(recipe: Recipe, job: StageJob, stage: Grpo) -> VerlCommand:
    cluster, model, folder = recipe.cluster, recipe.model, job.folder.resolve()
    sampling = {"temperature": 1.0 if model.temperature is None else model.temperature}
    sampling |= {"top_p": model.top_p or 1.0, "top_k": model.top_k or -1}
    share = math.ceil(recipe.max_sequence / cluster.sequence_parallel)
    data = {"train_files": folder / ROWS, "val_files": folder / ROWS, "seed": recipe.seed}
    data |= {"train_batch_size": stage.groups, "gen_batch_size": 1, "filter_overlong_prompts": False}
    actor = {
        "optim": {"lr": recipe.rate(stage), "weight_decay": stage.weight_decay, "clip_grad": stage.max_grad_norm},
        "ppo_mini_batch_size": stage.groups // stage.updates,
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": share,
        "loss_agg_mode": "token-mean",
        "clip_ratio_low": stage.clip,
        "clip_ratio_high": stage.clip_high or stage.clip,
        "clip_ratio_c": stage.dual_clip,
        "use_kl_loss": stage.kl > 0,
        "kl_loss_coef": stage.kl,
        "ulysses_sequence_parallel_size": cluster.sequence_parallel,
        "fsdp_config": {"param_offload": cluster.offload, "optimizer_offload": cluster.offload},
    }
    rollout = {
        "name": cluster.engine,
        "n": stage.group_size,
        **sampling,
        "val_kwargs": {"n": 1, "do_sample": True, **sampling},
        "calculate_log_probs": True,
        "tensor_model_parallel_size": cluster.tensor_parallel,
        "max_model_len": recipe.max_sequence,
        "agent": {"agent_loop_config_path": folder / LOOP, "default_agent_loop": "forkyard"},
        **({"load_format": "safetensors"} if recipe.lora else {}),
    }
    settings: dict[str, Any] = {
        # Both lengths are ceilings that the loop never reaches, since verl would cut a sequence at either.
        "data": data | {"max_prompt_length": recipe.max_sequence, "max_response_length": recipe.max_sequence},
        "algorithm": {"adv_estimator": "grpo", "filter_groups": {"enable": stage.rewarded, "metric": "earned"}},
        "actor_rollout_ref": {"model": _model(recipe, job), "actor": actor, "rollout": rollout},
        "trainer": _trainer(recipe, job)
        | {"total_training_steps": stage.steps, "total_epochs": stage.steps * stage.max_draws}
        | {"val_before_train": False, "max_actor_ckpt_to_keep": 2, "v1.sampler.sync_refill_failed_groups": True},
    }
    teacher = stage.teacher
    if teacher:
        loss: dict[str, Any] = {"loss_mode": teacher.loss, "use_policy_gradient": teacher.loss == "k1"}
        loss |= {"use_task_rewards": not teacher.alone, "distillation_loss_coef": teacher.weight}
        engine = {"tensor_model_parallel_size": cluster.gpus_per_node, "max_model_len": 2 * recipe.max_sequence + 1}
        settings["distillation"] = {
            "enabled": True,
            "nnodes": cluster.teacher_nodes,
            "n_gpus_per_node": cluster.gpus_per_node,
            "distillation_loss": loss,
            "teacher_models.teacher_model": {"model_path": teacher.model.model, "inference": engine},
        }
    settings["++data.mm_processor_kwargs"] = model.vision or {}
    variables = {"+ray_kwargs.ray_init.runtime_env.env_vars.VERL_FILE_LOGGER_PATH": folder / METRICS}
    return VerlCommand(_PPO, (*_spell(settings | variables), *cluster.overrides))


def for_sft(recipe: Recipe, job: StageJob, stage: Supervised) -> VerlCommand:
    cluster = recipe.cluster
    settings = {
        "data": {
            "train_files": job.folder.resolve() / ROWS,
            "train_batch_size": stage.batch,
            "max_length": recipe.max_sequence,
            "max_token_len_per_gpu": math.ceil(recipe.max_sequence / cluster.sequence_parallel),
            "custom_cls": {"path": "pkg://forkyard.train.backends.verl.dataset", "name": "Samples"},
        },
        "model": _model(recipe, job),
        "optim": {"lr": recipe.rate(stage), "weight_decay": stage.weight_decay, "clip_grad": stage.max_grad_norm},
        "engine": {
            "ulysses_sequence_parallel_size": cluster.sequence_parallel,
            "param_offload": cluster.offload,
            "optimizer_offload": cluster.offload,
        },
        "trainer": _trainer(recipe, job) | {"total_epochs": stage.epochs, "seed": recipe.seed, "max_ckpt_to_keep": 2},
    }
    return VerlCommand(("python", "-m", "verl.trainer.sft_trainer_ray"), tuple(_spell(settings)))


def _model(recipe: Recipe, job: StageJob) -> dict[str, Any]:
    lora = {"lora_rank": recipe.lora.rank, "lora_alpha": recipe.lora.alpha} if recipe.lora else {}
    return {"path": job.start.partition("/")[2], "enable_gradient_checkpointing": recipe.recompute is not False, **lora}


def _trainer(recipe: Recipe, job: StageJob) -> dict[str, Any]:
    return {
        "nnodes": recipe.cluster.nodes,
        "n_gpus_per_node": recipe.cluster.gpus_per_node,
        "project_name": "forkyard",
        "experiment_name": f"{job.folder.resolve().parent.name}-{job.folder.name}",
        "logger": ["console", "file", *recipe.log_with],
        "save_freq": recipe.save_every,
        "default_local_dir": job.folder.resolve() / CHECKPOINTS,
    }


def _spell(settings: Mapping[str, Any], prefix: str = "") -> list[str]:
    words = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            words += _spell(value, f"{prefix}{key}.")
        else:
            words.append(f"{prefix}{key}={_value(value)}")
    return words


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, str | Path):
        return _quoted(str(value))
    return "null" if value is None else str(value)


def _quoted(text: str) -> str:
    """Hydra reads commas, brackets and ${...} in a value unless they are quoted and escaped."""
    if re.fullmatch(r"(?!\d)[A-Za-z0-9/._:-]+", text):
        return text
    return '"{}"'.format(text.replace('"', '\\"').replace("${", "\\${"))
