description: >
  The study `celeba` at 64 × 64, with twelve layers and tens of thousands of steps. Its sizes are our
  guesses. It needs a GPU, and we have not run it.
  Estimated from counted activations and operations, not measured: a run needs 17 GB in bf16 or 28 GB in float32.
  On a 16 GB card, add --set data.batch_size=64 trainer.accumulate_grad_batches=4.
  A run trains for about 2 hours on an A100, and all 15 runs for about 35 hours.
base:
  config: celeba
  data: {batch_size: 256, options: {image_size: 64}}
  tokenizer.config: fsq
  tokenizer.model.tokenizer: {levels: [8, 5, 5, 5], width: 256, patch: 4}
  tokenizer.trainer.max_steps: 50000
  tokenizer.model.optimizer.lr: 0.001
  model.backbone: {width: 384, depth: 12, heads: 6, mlp_ratio: 4}
  model.optimizer: {lr: 0.0002, warmup: 1000}
  model.ema: 0.999
  model.evaluation: {every: 5000, samples: 128, final_samples: 1024, gallery: 1024, judge_steps: 10000}
  model.evaluation.encoder: facebook/dinov2-small
  model.evaluation.encoder_size: 224
  trainer.max_steps: 75000
arms:
  dit:
  maskgit:
  maskgit-jepa: {config: maskgit-jepa, model.objective.jepa.layers: [7, 9, 11]}
seeds: [10, 11, 12, 13, 14]
compare: [dit > maskgit, maskgit-jepa > maskgit]
