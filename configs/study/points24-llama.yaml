description: >
  The study `points24` on Llama 3.2, as in the paper. The size of the model and the budget are our guesses.
  It needs a GPU and access to the model, and we have not run it. docs/reference/devices.md estimates its memory and time.
task: vislab.text.Points24
base: {model: meta-llama/Llama-3.2-1B, steps: 10000, batch_size: 32, lr: 0.00002, samples: 1024}
arms:
  direct: {method: direct}
  cot: {method: cot}
  coconut: {method: coconut}
seeds: [10, 11, 12]
compare: [coconut > cot, cot > direct]
