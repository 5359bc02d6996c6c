# The default. It takes any picture, and is fitted without gradient steps.
model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: vislab.tokenizers.Patches
trainer: {max_steps: 0}
