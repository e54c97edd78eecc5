# Software engineering, at the scale published for Orchard-SWE. docs/recipes.md says which settings are ours.
# Give your own Harbor tasks, or their address on `forkyard serve`, and your own teacher and judge.
world: harbor:my-swe-tasks
model: {name: hf/Qwen/Qwen3.5-35B-A3B, max_tokens: 8192}
agent: tools
judge_model: {name: anthropic/my-judge-model, key_env: ANTHROPIC_API_KEY}
max_steps: 200
max_sequence: 65536
concurrency: 512
recompute: true
stages:
  - distil:
      teacher: {name: openai/my-teacher-model, key_env: OPENAI_API_KEY}
      k: 5
      epochs: 5
      batch: 128
      learning_rate: 1e-5
  - sft: {data: 1-distil, clean: true, credit: {values: teacher, threshold: 0.05}, batch: 128, learning_rate: 1e-6}
  - grpo:
      steps: 150
      groups: 16
      group_size: 8
      learning_rate: 1e-6
      clip_high: 0.28
      balance: {budget: 16, stride: 16, band: [0.375, 0.625]}
      teacher: {model: hf/Qwen/Qwen3.5-397B-A17B, loss: k1, weight: 1}
      rubric: {file: files/swe-rubric.yaml, weight: 0.5}
  - value: {model: hf/Qwen/Qwen3.5-4B, batch: 128}
evaluate: {k: 8}
backend: verl
cluster: {nodes: 8, gpus_per_node: 8, tensor_parallel: 4, sequence_parallel: 4, offload: true, teacher_nodes: 1}
