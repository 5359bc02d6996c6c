seed_everything: 0
data:
  dataset: shapes2d
  root: null
  split: null
  hold_out: null
  options:
    per_cell: 10
    image_size: 16
  batch_size: 32
  coverage: null
tokenizer:
  config: matte
  model:
    tokenizer.codes: 16
  data: null
  trainer:
    max_steps: 2
model:
  class_path: vislab.training.TrainGenerator
  init_args:
    objective:
      class_path: vislab.models.Denoising
      init_args:
        prediction: data
    backbone:
      width: 8
      depth: 1
      heads: 2
      mlp_ratio: 2
    conditioning:
      quantised: false
      dropout: 0.0
      'null': 0.0
      hidden: []
      entry: adaln
      context: null
      embedding: linear
    optimizer:
      lr: 0.003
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
      eta: 1.0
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
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 2
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: false
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: elsewhere/study/runs/dit/seed0
  enable_autolog_hparams: true
  model_registry: null
