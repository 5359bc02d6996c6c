description: >
  The study `letters` on the paper's base model, Gemma 2. For the paper's own experts, see the manual.
  It needs a GPU and access to the model, and we have not run it. docs/reference/devices.md estimates its memory and time.
task: vislab.text.Letters
base: {model: google/gemma-2-2b, base_steps: 200, expert_steps: 200, lr: 0.00002, expert_lr: 0.00002}
arms:
  base: {experts: []}
  expert-A: {experts: [A>K]}
  expert-M: {experts: [M>B]}
  composed:
  task-arithmetic: {method: weights}
seeds: [10, 11, 12]
compare: [composed > task-arithmetic]
