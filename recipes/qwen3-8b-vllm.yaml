# The same on one GPU of 80 GB, through verl, whose vLLM samples. The two take turns on the card.
world: orders
model: {name: hf/Qwen/Qwen3-8B, thinking: "off", max_tokens: 512}
max_steps: 20
lora: {rank: 16}
stages:
  - sft: {data: solutions, limit: 32}
  - grpo: {steps: 50, groups: 8, group_size: 8}
backend: verl
cluster:
  gpus_per_node: 1
  offload: true
  overrides: [actor_rollout_ref.rollout.gpu_memory_utilization=0.45, actor_rollout_ref.rollout.layered_summon=true]
