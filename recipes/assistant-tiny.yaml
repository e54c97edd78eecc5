# Every stage of assistant.yaml on two cores, with both harnesses installed. It proves the path, and no gain: the
# model cannot solve these tasks, so the successes come from their solutions.
world: office
model: {name: hf/HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 24}
agent: ["codex:small", "pi:small"]
synthesize:
  designer: {name: hf/HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 96, temperature: 0.5}
  model: {name: hf/HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 24}
  count: 10
  revisions: 0
  attempts: 1
max_steps: 2
max_sequence: 4096
lora: {rank: 8}
stages:
  - sft: {data: solutions, limit: 4, batch: 4}
  - grpo: {steps: 1, groups: 4, group_size: 2, supply: true}
evaluate: {tasks: [mail-thanks], k: 2}
