description: Does quantised or incomplete conditioning harm DiT's composition, and does it matter how the condition enters?
base: {config: dit}
arms:
  exact: {}
  quantised: {model.conditioning.quantised: true}
  dropout: {model.conditioning.dropout: 0.1}
  quantised-dropout: {model.conditioning: {quantised: true, dropout: 0.1}}
  prefix: {model.conditioning.entry: prefix}
  cross-attention: {model.conditioning.entry: cross-attention}
  mlp: {model.conditioning.embedding: mlp}
seeds: 10-19
compare:
  - exact > quantised
  - exact > dropout
  - exact > quantised-dropout
  - exact = prefix
  - exact = cross-attention
  - exact > mlp
