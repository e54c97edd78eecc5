# An 8B model on one GPU of 40 GB or more, with the embedded trainer. Put your own world in place of `orders`.
world: orders
model: {name: hf/Qwen/Qwen3-8B, thinking: "off", max_tokens: 512}
max_steps: 20
lora: {rank: 16}
stages:
  - sft: {data: solutions, limit: 32}
  - grpo: {steps: 50, groups: 8, group_size: 8, forks: true}
