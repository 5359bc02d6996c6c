description: >
  Two learning rates for each arm of the study `points24`, with the other target held out and fewer steps.
  Take each method's trial with the best accuracy on seen cells.
task: vislab.text.Points24
base: {held_out: 24, width: 256, depth: 4, batch_size: 512, steps: 2000, dtype: bfloat16}
arms:
  direct-0.001: {method: direct, lr: 0.001}
  direct-0.003: {method: direct, lr: 0.003}
  cot-0.001: {method: cot, lr: 0.001}
  cot-0.003: {method: cot, lr: 0.003}
  coconut-0.001: {method: coconut, lr: 0.001}
  coconut-0.003: {method: coconut, lr: 0.003}
seeds: [0]
