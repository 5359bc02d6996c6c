"""The public Python names by module. test_surface.py keeps them, and docs/make_api.py documents them."""

NAMES = {
    "vislab": "load_run",
    "vislab.runs.run": "Run.sample Run.sweep Run.measure Run.predict Run.evaluate",
    "vislab.splits": "load_split FactorSpace FactorSpace.cells Split.explicit Split.corner Split.threshold "
    "Split.random Split.band Split.whole_values Split.with_weights Split.with_examples "
    "Split.level Split.cells Split.ids Split.save",
    "vislab.datasets": "load_dataset Table Table.rows Source Source.images",
    "vislab.metrics": "Judge Judge.read Judge.fit Judge.state_dict Judge.load_state_dict "
    "Judge.read_values Reading Metric Metric.score load_scorer Scorer.evaluate Scorer.score Scorer.requests "
    "Scorer.save",
    "vislab.training": "DataModule Evaluation Optimizer TrainGenerator TrainGenerator.load_from_checkpoint "
    "TrainTokenizer ScoreSamples",
    "vislab.studies": "run_study add_results",
    "vislab.tokenizers": "FSQ VQ VAE LocalFSQ Matte PerChannel Pixels Pretrained Tokenizer.build "
    "Tokenizer.to_latents Tokenizer.from_latents Tokenizer.loss Tokenizer.codebook Tokenizer.fit_statistics "
    "Tokenizer.fit_codebook",
    "vislab.models": "Denoising Masked Causal Jepa Categorical PerDimension Ordinal Mixture TokenDiffusion "
    "Head.build Head.loss Head.sample Noise.normal Noise.uniform Noise.choice Terms.mix Tokens TokenSpace "
    "Noise Terms Terms.spread Site Sampling Sampling.accept_only Backbone Backbone.make_block "
    "Backbone.build Backbone.forward Conditioning Conditioning.make_embedding Conditioning.forward Objective "
    "Objective.build Objective.loss Objective.loss_at Objective.sample Objective.check",
    "vislab.probes": "Adapter Heads Heads.run Circuits Ablate Decode sites record hooked Probe Probe.measure "
    "Probe.draw Probe.scope Probe.per_cell Subject Subject.test_images",
    "vislab.compose": "Term compose diagnose compose_scores overlap",
    "vislab.explain": "explain",
    "vislab.text": "LanguageModel.load LanguageModel.complete LanguageModel.score Composed Composed.generate "
    "Composed.with_tokenizer task_arithmetic Steerer Steerer.load Steerer.answer read_behaviours "
    "Letters Points24 Steering",
}
