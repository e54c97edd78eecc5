world: world
model: hf/model
pool: pool.json
lora: {rank: 1}
bf16: false
save_every: 2
evaluate: null
stages:
  - sft: {data: solutions, epochs: 4, learning_rate: 2e-3}
