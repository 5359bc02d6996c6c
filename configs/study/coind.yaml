description: >
  CoInD on Colored MNIST's partial support, with classes for conditions as in its paper. A cell is asked for
  jointly, or composed as the sum of its digit and its colour. Each such pair of arms shares a checkpoint.
base:
  config: [cmnist, dit]
  model.conditioning: {quantised: true, dropout: 0.2}
  tokenizer.config: matte
  trainer.max_steps: 2000
  model.optimizer.cooldown: 0.3
  model.evaluation: {every: 2000, samples: 1, final_samples: 8}
arms:
  plain: {model.sampling.compose: null}
  plain-composed: {model.sampling.compose: unconditional}
  weight-0.5: &half
    model.objective: {class_path: vislab.models.CoInD, init_args: {weight: 0.5}}
  weight-0.5-composed: {<<: *half, model.sampling.compose: unconditional}
  weight-1: &whole
    model.objective: {class_path: vislab.models.CoInD, init_args: {weight: 1.0}}
  weight-1-composed: {<<: *whole, model.sampling.compose: unconditional}
seeds: 10-14
compare:
  - weight-0.5-composed > plain-composed
  - weight-1-composed > plain-composed
  - weight-0.5 > plain
  - plain > weight-1
