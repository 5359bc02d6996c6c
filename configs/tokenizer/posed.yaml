# One flat object as its outline, position, size and colour.
model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: vislab.tokenizers.Posed
    optimizer: {lr: 0.004, cooldown: 0.6}
    every: 2000
data: {batch_size: 24}
trainer: {max_steps: 1000}
