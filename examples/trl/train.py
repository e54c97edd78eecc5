"""Train on a Forkyard world with TRL's GRPOTrainer. The defaults are for Qwen3-8B with LoRA on one 80 GB card."""

import argparse

import torch
from peft import LoraConfig
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from forkyard import read_layers
from forkyard.adapters.trl import open_for_trl

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("world")
parser.add_argument("--out", required=True, help="the folder for checkpoints and the LoRA adapter")
parser.add_argument("--model", default="Qwen/Qwen3-8B", help="a repository or a folder")
parser.add_argument("--user-model", help="PROVIDER/NAME, if a task has a simulated user")
parser.add_argument("--judge-model", help="PROVIDER/NAME, if a task has rubrics")
parser.add_argument("--layer", action="append", default=[], help="a layer file; repeatable")
parser.add_argument("--steps", type=int, default=100, help="of the optimiser")
parser.add_argument("--groups", type=int, default=4, help="tasks in a step")
parser.add_argument("--group-size", type=int, default=8, help="attempts at each")
parser.add_argument("--max-steps", type=int, default=30, help="replies in an attempt")
parser.add_argument("--max-tokens", type=int, default=512, help="in a reply")
parser.add_argument("--max-sequence", type=int, default=16384, help="tokens in an attempt")
parser.add_argument("--learning-rate", type=float, default=1e-5, help="constant")
parser.add_argument("--vllm", action=argparse.BooleanOptionalAction, default=True, help="sample with vLLM")
given = parser.parse_args()
gpu = torch.cuda.is_available()
can_think = "enable_thinking" in AutoTokenizer.from_pretrained(given.model).get_chat_template()

config = GRPOConfig(
    output_dir=given.out,
    max_steps=given.steps,
    num_generations=given.group_size,
    per_device_train_batch_size=1,
    gradient_accumulation_steps=given.groups * given.group_size,
    max_completion_length=given.max_tokens,
    chat_template_kwargs={"enable_thinking": False} if can_think else None,
    learning_rate=given.learning_rate,
    lr_scheduler_type="constant",
    use_cpu=not gpu,
    bf16=gpu,
    model_init_kwargs={"dtype": "bfloat16" if gpu else "float32"},
    activation_checkpointing=True,
    use_vllm=given.vllm,
    vllm_mode="colocate",
    vllm_gpu_memory_utilization=0.45,
    vllm_max_model_length=given.max_sequence,
    vllm_enable_sleep_mode=False,  # or the weights would be loaded again for every turn
    vllm_importance_sampling_mode="token_truncate",  # a ratio over a whole conversation drifts far from 1
    logging_steps=1,
    save_steps=10,
    report_to="none",
)
with open_for_trl(
    given.world,
    user_model=given.user_model,
    judge_model=given.judge_model,
    layers=read_layers(*given.layer),
    max_steps=given.max_steps,
    max_sequence=given.max_sequence,
) as world:
    trainer = GRPOTrainer(
        model=given.model,
        args=config,
        train_dataset=world.dataset(),
        rollout_func=world.rollout,
        reward_funcs=world.reward,
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()
trainer.save_model()
trainer.save_state()
