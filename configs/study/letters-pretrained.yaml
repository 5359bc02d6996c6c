description: >
  The study `letters` on SmolLM2-135M. It is fine-tuned to copy, and each expert further. A run in which a
  model does its own job on under 95% of the strings is marked as undertrained.
task: vislab.text.Letters
base:
  model: HuggingFaceTB/SmolLM2-135M
  preamble: Copy  # it has no start token
  length: 6
  lengths: [6, 8]
  columns: 8
  base_steps: 200
  expert_steps: 100
  batch_size: 8
  lr: 0.0002
  expert_lr: 0.0001
  samples: 100
  dtype: bfloat16
arms:
  base: {experts: []}
  expert-A: {experts: [A>K]}
  expert-M: {experts: [M>B]}
  composed:
  task-arithmetic: {method: weights}
seeds: [13, 14, 15]
compare: [composed > task-arithmetic]
