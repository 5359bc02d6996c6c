"""What a release computes on weights that are noise seeded by their names. Later ones must compute the same.

The settings are those of a stored run, or are written out here, so no default counts.

Usage, with that release on PYTHONPATH: python tests/support/pinned.py tests/stored/NEW
"""

import json
import os
import sys
import tempfile
import zlib
from contextlib import chdir
from functools import partial
from pathlib import Path

import torch
from outlines import noise, restore

from vislab import load_run
from vislab.cli import main
from vislab.datasets import load_dataset
from vislab.tokenizers import Pretrained
from vislab.tokenizers.store import load_tokenizer

TINY = [
    '--data.options={"per_cell": 5, "image_size": 16}',
    "--data.batch_size=4",
    "--trainer.accelerator=cpu",
    "--trainer.precision=32-true",
    "--trainer.max_steps=0",
]
TINY_GENERATOR = ["--tokenizer.trainer.max_steps=0", "--model.backbone.depth=4"]


def spec(name, package="models", **arguments):
    return {"class_path": f"vislab.{package}.{name}", "init_args": arguments}


def masked(head, reads="ids", masks="random", jepa=None):
    return spec("Masked", head=head, reads=reads, masks=masks, jepa=jepa)


CATEGORICAL, FLOW = spec("Categorical"), spec("Denoising", prediction="flow")
JEPA = spec("Jepa", layers=[2, 3], weight=0.6)
GENERATORS = {
    "ar": [spec("Causal", head=CATEGORICAL, reads="ids")],
    "dit": [FLOW],
    "givt": [masked(spec("Mixture", components=8, min_scale=0.1), "vectors")],
    "mar": [masked(spec("TokenDiffusion", prediction="flow", depth=2, steps=None, repeats=2), "vectors")],
    "maskgit": [masked(CATEGORICAL)],
    "maskgit-jepa": [masked(CATEGORICAL, masks="block", jepa=JEPA)],
    "noise prediction": [spec("Denoising", prediction="noise"), "--model.sampling.steps=4"],
    "prefix": [FLOW, "--model.conditioning.entry=prefix", "--model.conditioning.quantised=true"],
    "guidance": [FLOW, "--model.conditioning.null=0.5", "--model.sampling.guidance=2"],
    "ordinal": [masked(spec("Ordinal"))],
    "confidence": [masked(CATEGORICAL), "--model.sampling.order=confidence"],
}
"""An objective and flags, which change the stored run of the first release."""
TOKENIZERS = {
    "fsq": spec("FSQ", "tokenizers", levels=[4] * 5, patch=8, width=64),
    "fsq-local": spec("LocalFSQ", "tokenizers", levels=[4] * 5, patch=16, width=64),
    "pixels": spec("Pixels", "tokenizers", patch=4),
    "vae": spec("VAE", "tokenizers", dim=5, kl=0.01, patch=8, width=64),
    "vq": spec("VQ", "tokenizers", codes=1024, dim=5, patch=8, width=64),
}
RUN = Path("study/runs/dit/seed0")


def noise_for(state, scale=0.3):
    """Each tensor of floats becomes noise seeded by its name. Variances and scales stay positive."""

    def filled(name, value):
        if not value.is_floating_point():
            return value
        noise = torch.randn(value.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        return 0.5 + noise.abs() if name.endswith(("std", "running_var", "cluster_size")) else scale * noise

    return {name: filled(name, value) for name, value in state.items()}


def fill(module):
    module.load_state_dict(noise_for(module.state_dict()))
    return module.eval()


def digest(tensor):
    """Four fixed random projections, so that every element counts."""
    flat = tensor.detach().double().flatten()
    directions = torch.randn(4, len(flat), generator=torch.Generator().manual_seed(0)).double()
    return (directions @ flat / len(flat) ** 0.5).tolist()


def images():
    return load_dataset("shapes2d", per_cell=5, image_size=16).source.images(list(range(8)))


def generator(stored, objective, *flags):
    from vislab.models.conditioning import Condition
    from vislab.runtime import seeded

    config = [f"--config={stored / RUN / 'config.yaml'}", f"--model.objective={json.dumps(objective)}"]
    main(["fit", *config, *flags, *TINY, *TINY_GENERATOR, "--out=run"])
    run = load_run("run", device="cpu")
    initial = torch.cat([weight.flatten() for weight in run.generator.parameters()])
    model, tokenizer = fill(run.generator), fill(run.tokenizer)
    space = model.objective.space if hasattr(model.objective, "space") else None
    if space is not None:
        space.codebook = tokenizer.space().codebook
    condition = Condition(torch.tensor([[0, 1, 1], [1, 0, 1]] * 4), torch.linspace(0, 1, 32).view(8, 4))
    with seeded(0):
        losses = model.loss(tokenizer.encode(images()), condition, model)
    return {
        "initial weights": digest(initial),
        "loss": [losses["loss"].item()],
        "samples": digest(run.sample("shape=triangle,color=blue,size=small", 2)),
    }


def round_trip(tokenizer):
    tokens = fill(tokenizer).encode(images())
    return {"tokens": digest(tokens.vectors), "reconstructions": digest(tokenizer.decode(tokens.vectors))}


def tokenizer(written_out):
    model = spec("TrainTokenizer", "training", tokenizer=written_out, cells="all")
    main(["fit", f"--model={json.dumps(model)}", *TINY, "--out=run"])
    return round_trip(load_tokenizer(Path("run/tokenizer.pt"), trust=False)[0])


def pretrained():
    from diffusers import AutoencoderKL

    AutoencoderKL(block_out_channels=[4], norm_num_groups=2, latent_channels=2).save_pretrained("vae")
    adapter = Pretrained("vae", patch=4)
    adapter.build(16)
    return round_trip(adapter)


def dataset(name, size):
    source = load_dataset(name, per_cell=2, image_size=size).source
    return {"images": digest(source.images(list(range(len(source.table.ids)))))}


def add_noise(run):
    """In place of the outlines' weights, which are too alike to tell layers apart."""
    for path, key in ((run / "tokenizer.pt", "state"), (run / "checkpoints" / "last.ckpt", "state_dict")):
        content = torch.load(path, weights_only=True)
        weights = noise_for(content[key])
        torch.save(content | {key: weights}, path)
    return weights


def resumed(stored, run=RUN):
    """Three more steps from the stored checkpoint, with its optimiser's state."""
    with chdir(restore(stored, Path("stored").resolve())):
        last, before = run / "checkpoints" / "last.ckpt", add_noise(run)
        main(["fit", f"--ckpt_path={last}", "--trainer.max_steps=5", "--trainer.accelerator=cpu"])
        after = torch.load(last, weights_only=True)["state_dict"]

    def change(prefix):
        return torch.cat(
            [(after[name] - before[name]).flatten() for name in before if name.startswith(prefix)]
        )

    return {"step": digest(1e3 * change("generator.")), "ema": digest(change("ema."))}


def samples(stored):
    """Of each stored generator."""
    drawn = {}
    with chdir(restore(stored, Path("stored").resolve())):
        runs = sorted(path.parents[1] for path in Path().rglob("last.ckpt"))
        for path in [*runs, *Path().glob("*.ckpt")]:
            if path.is_dir():
                add_noise(path)
            run = load_run(path, device="cpu")
            drawn[path.as_posix()] = digest(run.sample(run.split.cells()[-1], 2))
    return drawn


def ruler(stored):
    from vislab.metrics import load_scorer

    scorer = load_scorer(ruler=restore(stored, Path("stored")) / "ruler.pt")
    cells = scorer.evaluate(noise, n=4)["cells"]
    return {name: [cell[name] for cell in cells] for name in ("accuracy", "well_formed_accuracy")}


def cases(stored):
    """Each runs in an empty working folder."""
    of_runs = {"resumed": partial(resumed, stored), "stored samples": partial(samples, stored)}
    if (stored / "ruler.pt.outline").exists():
        cropped = partial(resumed, stored, Path("cropped"))
        return of_runs | {"resumed on tall pictures": cropped, "ruler": partial(ruler, stored)}
    return {
        **{name: partial(generator, stored, *changes) for name, changes in GENERATORS.items()},
        **{name: partial(tokenizer, written_out) for name, written_out in TOKENIZERS.items()},
        "pretrained": pretrained,
        "shapes2d": partial(dataset, "shapes2d", 32),
        "objects2d": partial(dataset, "objects2d", 64),
        **of_runs,
    }


if __name__ == "__main__":
    target, outputs = Path(sys.argv[1]).resolve(), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VISLAB_CACHE"] = f"{scratch}/.cache"
        for case, compute in cases(target).items():
            Path(scratch, case).mkdir()
            with chdir(Path(scratch, case)):
                outputs[case] = {name: [round(x, 6) for x in values] for name, values in compute().items()}
    lines = [f"  {json.dumps(case)}: {json.dumps(values)}" for case, values in outputs.items()]
    (target / "outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
