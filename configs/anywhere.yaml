# Objects at any pixel, in place of the lattice. Name it after `binding`, `counting` or `relations`.
data:
  options: {lattice: false, per_cell: 1500}
  batch_size: 32
tokenizer:
  model.tokenizer: {patch: 4, dim: 21, codes: 512, knee: 10}  # 64 tokens, of which an object covers up to nine
model:
  backbone: {class_path: vislab.models.HybridBackbone, init_args: {width: 64, depth: 3, heads: 4, convolution: full}}
  optimizer: {lr: 0.003}
trainer: {max_steps: 7000}
