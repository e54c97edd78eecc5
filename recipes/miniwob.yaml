# SmolLM2-135M-Instruct on the twelve MiniWoB++ pages that have solutions, read as text. Other seeds are held out.
world: miniwob:click-test,click-button,click-link,click-dialog,click-checkboxes,click-option,focus-text,enter-text,enter-password,login-user,scroll-text-2,drag-box
options: {screenshots: 0, tree: points}
model: {name: hf/HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 32}
max_steps: 7
max_sequence: 2560
concurrency: 16
lora: {rank: 16}
stages:
  - sft: {data: solutions, batch: 4, learning_rate: 6e-4}
  - grpo: {steps: 8, groups: 3, group_size: 4, learning_rate: 1e-4}
evaluate: {k: 2}
