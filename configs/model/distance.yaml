model:
  class_path: vislab.training.TrainGenerator
  init_args:
    objective:
      class_path: vislab.models.Masked
      init_args:
        head: {class_path: vislab.models.Distance, init_args: {diagonal: true, regression: 10}}
        reads: vectors
