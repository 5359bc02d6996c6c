task: vislab.text.Points24
arms: {coconut: {method: coconut, width: 4, depth: 1, puzzles: 4, steps: 1, samples: 1}}
