# Every stage of swe.yaml on two cores. It proves the path, and no gain: the model cannot solve these tasks,
# so the successes come from their solutions.
world: repairs
model: {name: hf/HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 32}
judge_model: {name: hf/HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 80}
max_steps: 3
max_sequence: 1536
lora: {rank: 8}
stages:
  - distil: {agent: erratic, layers: files/confirm.yaml, k: 4, shortest: true, limit: 2, batch: 2}
  - sft: {data: 1-distil, shortest: true, credit: {values: forks, rollouts: 8}, limit: 1, batch: 4}
  - grpo:
      steps: 1
      groups: 1
      group_size: 2
      supply: true
      balance: {budget: 4, stride: 2}
      teacher: {model: hf/HuggingFaceTB/SmolLM2-360M-Instruct, loss: js}
      rubric: files/swe-rubric.yaml
  - value: {limit: 4, batch: 4}
evaluate: {k: 2}
