description: >
  A small instruct model is steered by one learned token for each behaviour. Which way of joining the tokens
  works on pairs and triples, and do they beat steering by activations, output embeddings or merged adapters?
  <and> trains on the pairs without French.
task: vislab.text.Steering
base:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  behaviours: [spanish, french, one-sentence, brief]  # it drops the language when it is asked for a list
  unseen: [french]
  least: 0.25
  prompts: extended
  samples: 60
  every_order: false
  topic_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  max_new_tokens: 56
  steps: 40
  and_steps: 40
  dtype: bfloat16
arms:  # lr, layer and strength are the best trials of `vislab study search/text/steering`
  instructions: {method: instructions}
  concatenation: {method: concatenation, lr: &token_lr 0.03}
  word-and: {method: word, lr: *token_lr}
  and: {method: and, lr: *token_lr}
  and-no-orthogonality: {method: and, lr: *token_lr, orthogonality: 0}
  hybrid: {method: hybrid, lr: *token_lr}
  caa: {method: caa, layer: 8}
  lm-steer: {method: lm-steer, lr: 0.0001, strength: 1.5}
  lora-dare: {method: lora-dare, lr: 0.003}
seeds: [10, 11, 12]
compare:
  - and > instructions
  - and > concatenation
  - and > and-no-orthogonality
  - hybrid > instructions
  - and > caa
  - and > lm-steer
  - and > lora-dare
