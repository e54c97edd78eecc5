# Both stages of browser.yaml on two cores. It proves the path, and no gain: the model cannot solve these tasks,
# so the successes come from their solutions.
world: miniwob:click-test,enter-text
options: {seeds: 5}
model:
  name: hf/HuggingFaceTB/SmolVLM-256M-Instruct
  vision: {do_image_splitting: false}  # one tile for a screenshot, not seventeen
  max_tokens: 16
max_steps: 2
max_sequence: 2048
lora: {rank: 8}
stages:
  - sft: {data: solutions, limit: 2, batch: 1}
  - grpo: {steps: 1, groups: 1, group_size: 2, supply: true}
evaluate: {k: 1}
