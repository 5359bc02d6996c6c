description: >
  The study `steering` on the paper's Qwen3-8B, with its temperature and learning rate. Give it thousands of
  questions with --set prompts=FILE. It needs a large GPU, and we have not run it. docs/reference/devices.md estimates its memory and time.
task: vislab.text.Steering
base:
  model: Qwen/Qwen3-8B
  behaviours: [spanish, french, german, brief, long, lowercase, title-case, two-sentences, three-sentences]
  unseen: [german, long, title-case, three-sentences]
  samples: 64
  screened: 512
  max_new_tokens: 256
  steps: 6250
  and_steps: 6250
  batch_size: 8
  lr: 0.0001
  temperature: 10
  opening: null
arms:
  instructions: {method: instructions}
  concatenation: {method: concatenation}
  word-and: {method: word}
  and: {method: and}
  and-no-orthogonality: {method: and, orthogonality: 0}
  hybrid: {method: hybrid}
seeds: [10, 11, 12]
compare: [and > instructions, and > concatenation, and > and-no-orthogonality, hybrid > instructions]
