description: >
  The study `covla` on 16 frames of 128 × 128, with twelve layers and V-JEPA 2. Its sizes are our guesses.
  It needs a GPU, and we have not run it.
  Estimated from counted activations and operations, not measured: a run needs 10 GB in bf16 or 16 GB in float32.
  On a 16 GB card without bf16, add --set data.batch_size=16 trainer.accumulate_grad_batches=2.
  A run trains for about 1.5 hours on an A100, and all 10 runs for about 13 hours.
base:
  config: covla
  data: {batch_size: 32, options: {image_size: 128, frames: 16, stride: 3}}
  tokenizer.config: fsq
  tokenizer.model.tokenizer: {levels: [8, 5, 5, 5], width: 256, patch: 16}
  tokenizer.trainer.max_steps: 50000
  tokenizer.model.optimizer.lr: 0.001
  model.backbone: {width: 384, depth: 12, heads: 6, mlp_ratio: 4}
  model.conditioning.context: 4
  model.optimizer: {lr: 0.0002, warmup: 1000}
  model.ema: 0.999
  model.evaluation: {every: 5000, samples: 16, final_samples: 64, gallery: 32, judge_steps: 10000}
  model.evaluation.encoder: facebook/vjepa2-vitl-fpc64-256
  trainer.max_steps: 75000
arms:
  dit:
  maskgit: {config: maskgit, model.sampling.steps: 24}
seeds: [10, 11, 12, 13, 14]
compare: [dit > maskgit]
