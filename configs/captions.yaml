# Conditioning on text in place of factors. Name it after a model and a dataset.
model:
  init_args:
    conditioning:
      class_path: vislab.models.Captions
      init_args: {'null': 0.1}  # for guidance and composing
