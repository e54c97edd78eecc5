# A browser agent, at the scale published for Orchard-GUI. docs/recipes.md says which settings are ours.
# Give your own tasks in WebVoyager's form, some with "split": "test", and your own teacher and judge.
world: browser:my-web-tasks.jsonl
options: {screenshots: 1}
model: {name: hf/Qwen/Qwen3-VL-4B-Instruct, vision: {}, max_tokens: 2048}
judge_model: {name: openai/my-judge-model, key_env: OPENAI_API_KEY}
max_steps: 30
max_sequence: 32768
recompute: true
stages:
  - distil:
      teacher: {name: openai/my-teacher-model, key_env: OPENAI_API_KEY}
      k: 4
      shortest: true
      per_tag: 20
      limit: 412
      epochs: 3
      batch: 64
  - grpo: {steps: 150, groups: 16, group_size: 8, learning_rate: 1e-6, clip_high: 0.28}
evaluate: {k: 3}
backend: verl
cluster: {nodes: 1, gpus_per_node: 8}
