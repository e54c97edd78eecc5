# The settings that ThinkingBox-Training published for Qwen3.8-27B, on three nodes of eight H100s.
# Its 187 training tasks are not public. Give your own data set, a pool from `forkyard select`, and your own user and
# judge. The benchmark's tasks are for evaluation only, and a pool that has any of them is refused.
world: thinkingbox:my-dataset
pool: pool.json
model:
  name: hf/Qwen/Qwen3.8-27B
  temperature: 1
  top_k: 20
  top_p: 0.95
  max_tokens: 8192
user_model: {name: openai/my-user-model, key_env: OPENAI_API_KEY}
judge_model: {name: openai/my-judge-model, key_env: OPENAI_API_KEY}
seed: 42
max_steps: 200
max_prompt: 26624
max_sequence: 133120  # the prompt, and 106,496 for the rest of the episode
recompute: true
stages:
  - grpo: {steps: 50, groups: 18, group_size: 8, learning_rate: 1e-6}
evaluate: {world: "thinkingbox:thinkingbox-data", k: 20}
backend: verl
cluster: {nodes: 3, gpus_per_node: 8, tensor_parallel: 4, sequence_parallel: 4, offload: true}
