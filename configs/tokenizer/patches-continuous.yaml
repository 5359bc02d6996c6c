# The latents of `patches`, not snapped to codes.
model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: {class_path: vislab.tokenizers.Patches, init_args: {codes: null}}
trainer: {max_steps: 0}
