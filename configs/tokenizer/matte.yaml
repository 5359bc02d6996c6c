# For flat shapes on a plain background. It learns from the seen cells and from random outlines.
model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: vislab.tokenizers.Matte
    optimizer: {lr: 0.004, cooldown: 0.6}
    every: 3000
data: {batch_size: 24}
trainer: {max_steps: 3000}
