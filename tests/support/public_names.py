"""The public Python names by package. test_surface.py keeps them, and the site documents them.

A class that stands here only through its members, such as `Run`, has no public constructor.
"""

NAMES = {
    "vislab": "load_run Run.sample Run.prompt_tokens Run.sweep Run.measure Run.predict Run.evaluate",
    "vislab.splits": """
        load_split FactorSpace FactorSpace.cells
        Split.explicit Split.corner Split.threshold Split.random Split.band Split.diagonals Split.whole_values
        Split.with_weights Split.with_examples Split.level Split.cells Split.ids Split.save""",
    "vislab.datasets": "load_dataset Source Source.images Table Table.rows",
    "vislab.metrics": """
        load_scorer Scorer.evaluate Scorer.evaluate_prompts Scorer.score Scorer.requests Scorer.save
        Judge Judge.read Judge.fit Judge.state_dict Judge.load_state_dict Judge.read_values Reading
        Metric Metric.score""",
    "vislab.models": """
        Denoising CoInD Masked Causal Jepa
        Categorical SmoothedCategorical Distance SoftCategorical Bitwise PerDimension Ordinal Mixture
        TokenDiffusion
        Sampling Sampling.accept_only
        Objective Objective.build Objective.loss Objective.sample Objective.loss_at Objective.check
        Objective.check_conditioning Objective.regularise
        Head Head.build Head.loss Head.sample
        Backbone Backbone.make_block Backbone.build Backbone.forward LocalBackbone HybridBackbone Site
        Conditioning Conditioning.make_embedding Conditioning.forward Coordinates Captions
        Noise Noise.normal Noise.uniform Noise.choice Terms Terms.spread Terms.mix
        Tokens TokenSpace TokenSpace.codes""",
    "vislab.tokenizers": """
        Patches Matte FSQ VQ VAE LocalFSQ PerChannel Posed Pixels Pretrained
        Tokenizer Tokenizer.build Tokenizer.to_latents Tokenizer.from_latents Tokenizer.loss
        Tokenizer.codebook Tokenizer.fit_statistics Tokenizer.fit_codebook""",
    "vislab.training": """
        DataModule TrainGenerator TrainGenerator.load_from_checkpoint TrainTokenizer Optimizer Evaluation
        ScoreSamples""",
    "vislab.studies": "run_study add_results",
    "vislab.probes": """
        sites record hooked Heads Heads.run Circuits Ablate Decode Trace Adapter
        Probe Probe.measure Probe.draw Probe.scope Probe.per_cell Subject Subject.test_images""",
    "vislab.explain": "explain",
    "vislab.compose": "Term compose diagnose compose_scores overlap",
    "vislab.text": """
        LanguageModel.load LanguageModel.complete LanguageModel.score
        Composed Composed.generate Composed.with_tokenizer task_arithmetic
        Steerer Steerer.load Steerer.answer read_behaviours Reasoner.load Reasoner.answer
        Letters Steering Points24""",
    "vislab.errors": "VislabError",
}
