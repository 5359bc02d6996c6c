model:
  class_path: vislab.training.TrainTokenizer
  init_args:
    tokenizer: vislab.tokenizers.LocalFSQ
    optimizer: {lr: 0.005, cooldown: 0.6}
data: {batch_size: 8}
trainer: {max_steps: 3000}
