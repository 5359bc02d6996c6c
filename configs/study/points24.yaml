description: >
  Make 12 or 24 from four cards, of which the red ones may count double. Doubling is never seen with the
  target 12. A small GPT-2 answers at once, after written steps, or after continuous thoughts, with the same
  weights at the start, puzzles and training steps. A run under 95% on seen cells is marked as undertrained.
task: vislab.text.Points24
base: {steps: 4000}
arms:
  direct: {method: direct}
  cot: {method: cot}
  coconut: {method: coconut}
seeds: [10, 11, 12]
compare: [coconut > cot, cot > direct]
