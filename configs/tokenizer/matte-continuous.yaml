# The latents of `matte`, not snapped to codes.
model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: {class_path: vislab.tokenizers.Matte, init_args: {codes: null}}
    optimizer: {lr: 0.004, cooldown: 0.6}
    every: 3000
data: {batch_size: 24}
trainer: {max_steps: 3000}
