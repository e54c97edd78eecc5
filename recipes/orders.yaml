# SmolLM2-135M-Instruct on the bundled orders world: about 20 minutes on two cores.
world: orders
model:
  name: hf/HuggingFaceTB/SmolLM2-135M-Instruct
  max_tokens: 24
max_steps: 4
max_sequence: 512
concurrency: 128
lora: {rank: 16, alpha: 32}
stages:
  # The model never refuses by itself, and GRPO can only strengthen what sometimes happens.
  - sft: {data: solutions, limit: 6, batch: 3, epochs: 3, learning_rate: 2e-4}
  - grpo: {steps: 30, groups: 4, group_size: 8, learning_rate: 2e-4, max_refills: 116}
evaluate: {split: test, k: 8}
