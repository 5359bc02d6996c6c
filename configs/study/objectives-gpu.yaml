description: >
  The study `objectives` in the set-up of what appears to be the authors' working code, which dates from before
  the paper. Unlike theirs, the positions are learned, the tokenizer has no adversarial loss, samples snap to its
  codes, training has 1,000 noise levels, embeddings start at torch's default, and requests take the exact values
  of training images, not class means. It needs a GPU, and we have not run it.
  Estimated from counted activations and operations, not measured: a run needs 5 GB in bf16 or 7 GB in float32,
  so it fits a 16 GB card. It trains for about 1.5 hours on an A100, and all 25 runs for about 40 hours.
base:
  # The authors' settings.
  data: {batch_size: 256, options: {image_size: 28}}
  tokenizer.config: vq
  tokenizer.model.tokenizer: {dim: 128, patch: 4}  # 7 × 7 tokens
  model.backbone: {width: 384, depth: 12, heads: 6, mlp_ratio: 4}
  model.optimizer: {lr: 0.0001, warmup: 0, cooldown: 1.0, beta2: 0.999}  # Adam, with linear decay
  model.conditioning.embedding: mlp
  model.ema: 0
  model.evaluation.samples: 64
  trainer.max_steps: 120000
  # Ours, where theirs are not known.
  data.options.per_cell: 5000
  tokenizer.model.tokenizer.width: 128
  tokenizer.trainer.max_steps: 20000
  tokenizer.model.optimizer.lr: 0.001
  model.evaluation.every: 5000
arms:
  maskgit:
  maskgit-jepa:
    config: maskgit-jepa
    model.objective.jepa: {layers: [7, 9, 11], teacher_decay: 0.999}
  givt:
  mar:
  dit:
    config: dit
    model.objective.prediction: noise
    model.sampling: {steps: 500, eta: 1.0}  # ancestral sampling
seeds: [10, 11, 12, 13, 14]
compare: [dit > maskgit, mar > maskgit, givt > maskgit, maskgit-jepa > maskgit]
