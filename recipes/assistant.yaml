# A personal assistant, at the scale published for Orchard-Claw. docs/recipes.md says which settings are ours.
# Give your own designer and teacher, and install both harnesses on every node.
world: office
model: {name: hf/Qwen/Qwen3-30B-A3B-Thinking-2507, max_tokens: 8192}
agent: [codex, pi]
synthesize:
  designer: {name: anthropic/my-designer-model, key_env: ANTHROPIC_API_KEY}
  model: {name: openai/my-teacher-model, key_env: OPENAI_API_KEY}
  count: 192
max_steps: 100
max_sequence: 65536
recompute: true
stages:
  - distil: {teacher: {name: openai/my-teacher-model, key_env: OPENAI_API_KEY}, k: 5, epochs: 1, batch: 16}
  - grpo: {steps: 150, groups: 8, group_size: 8, learning_rate: 1e-6}
evaluate: {k: 8}
backend: verl
cluster: {nodes: 4, gpus_per_node: 8, tensor_parallel: 4, sequence_parallel: 4, offload: true}
