seed_everything: 0
data:
  dataset: folder
  root: tall
  split: null
  hold_out: end=top,tint=green
  options:
    image_size: 16
  batch_size: 64
  coverage: null
tokenizer:
  config: fsq
  model: null
  data: null
  trainer:
    max_steps: 2
model:
  class_path: vislab.training.TrainGenerator
  init_args:
    objective:
      class_path: vislab.models.Denoising
      init_args:
        prediction: flow
    backbone:
      width: 8
      depth: 1
      heads: 2
      mlp_ratio: 4
    conditioning:
      quantised: false
      dropout: 0.0
      'null': 0.0
      hidden: []
      entry: adaln
      context: null
      embedding: mlp
    optimizer:
      lr: 0.002
      warmup: 50
      cooldown: 0.0
      weight_decay: 0.0
      beta2: 0.95
    ema: 0.99
    sampling:
      steps: null
      guidance: 1.0
      temperature: 1.0
      order: random
      order_noise: 4.5
      compose: null
      corrector: null
      corrector_step: null
      eta: null
      contrast: null
      overprompt: null
      options: null
    evaluation:
      every: 2
      samples: 1
      final_samples: 1
      judge_steps: 1
      encoder: null
      encoder_size: null
      gallery: null
      keep_every: null
      judge: null
      metrics: null
    init_from: null
    compile: false
trainer:
  accelerator: cpu
  accumulate_grad_batches: 1
  callbacks: null
  default_root_dir: null
  devices: 1
  gradient_clip_algorithm: null
  gradient_clip_val: null
  max_steps: 2
  num_nodes: 1
  plugins: null
  precision: 32-true
