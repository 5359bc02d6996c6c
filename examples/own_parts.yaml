description: DiT with one part after another replaced, under a judge, a metric and a probe of our own.
base:
  config: shapes2d-mirror
  model.evaluation: {judge: own_judge.NearestNeighbour, metrics: [own_metric.Diversity]}
arms:
  dit:
  backbone: {config: dit, model.backbone: own_backbone.ConvBackbone}
  conditioner: {config: dit, model.conditioning: own_backbone.FourierConditioning}
  cross-attention: {config: dit, model.conditioning.entry: cross-attention}
seeds: [0, 1, 2]
compare: [dit > backbone, dit > conditioner, dit > cross-attention]
probes:
  rank: {probe: own_probe.EffectiveRank}
