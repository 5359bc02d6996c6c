"""A tiny example of each stored format, under tests/stored/. Never change one: add a folder instead.

No weights are kept. A file of tensors is kept as its outline, with every key, shape and other value.
The files that a checkpoint carries are kept in a folder beside its outline.

Usage, with the release on PYTHONPATH: python tests/support/outlines.py tests/stored/NEW
"""

import inspect
import io
import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import yaml
from PIL import Image
from safetensors.torch import save_file

STUDY = """
base:
  config: standard
  data.options: {per_cell: 10, image_size: 16}
  trainer: {max_steps: 2, precision: 32-true}
  tokenizer.trainer.max_steps: 2
  tokenizer.model.tokenizer.codes: 16
  model.backbone: {width: 8, depth: 1, heads: 2}
  model.evaluation: {every: 2, samples: 1, final_samples: 1, judge_steps: 1}
arms: [dit, maskgit]
compare: [dit > maskgit]
probes: {decode: {n: 2}}
"""
TASK = """
task: vislab.text.Points24
arms: {coconut: {method: coconut, width: 4, depth: 1, puzzles: 4, steps: 1, samples: 1}}
"""
LM = SimpleNamespace(
    name="example",
    fingerprint="0123456789abcdef",
    device="cpu",
    model=SimpleNamespace(
        get_input_embeddings=lambda: torch.nn.Embedding(2, 4),
        config=SimpleNamespace(get_text_config=SimpleNamespace),
    ),
)


def mapped(content, change):
    if isinstance(content, dict):
        return {key: mapped(value, change) for key, value in content.items()}
    return (
        [mapped(value, change) for value in content] if isinstance(content, list | tuple) else change(content)
    )


def outline(value):
    """A few whole numbers or booleans are no weights, and follow their shape."""
    if not isinstance(value, torch.Tensor):
        return value
    is_kept = not value.is_floating_point() and value.numel() <= 256
    return f"{value.dtype} {list(value.shape)}" + (f" = {json.dumps([value.tolist()])}" if is_kept else "")


def filled(value):
    if not (isinstance(value, str) and value.startswith("torch.") and value.endswith("]")):
        return value
    described, _, kept = value.removeprefix("torch.").partition(" = ")
    kind, shape = described.split(" ", 1)
    if kept:
        return torch.tensor(json.loads(kept)[0], dtype=getattr(torch, kind))
    return (0.01 + 0.1 * torch.rand(json.loads(shape), generator=torch.Generator())).to(getattr(torch, kind))


def as_restored(content):
    return mapped(mapped(content, outline), filled)


def restore(stored, out):
    """A copy in which each outline is a file of tensors again."""
    shutil.copytree(stored, out)
    for path in sorted(out.rglob("*.outline"), key=lambda path: -len(path.parts)):
        content = mapped(yaml.load(path.read_text(), yaml.CSafeLoader), filled)
        if (carried := path.with_suffix(".files")).exists():
            files = {file.name: list(file.read_bytes()) for file in carried.iterdir()}
            content["run_files"] = {name: torch.tensor(files[name], dtype=torch.uint8) for name in files}
            shutil.rmtree(carried)
        if path.stem.endswith(".safetensors"):
            save_file(content["tensors"], path.with_suffix(""), content["metadata"])
        else:
            torch.save(content, path.with_suffix(""))
        path.unlink()
    return out


def noise(labels, exact):
    """A model from outside vislab."""
    return torch.rand(len(labels), 3, 16, 16, generator=torch.Generator().manual_seed(0))


def write_tall_pictures(folder):
    """A bar at one end, which a central crop cuts."""
    folder.mkdir()
    rows = ["file_name,end,tint"]
    for number in range(12):
        end, tint = ("top", "bottom")[number % 2], ("green", "orange")[number // 2 % 2]
        picture, top = Image.new("RGB", (12, 20), (255 - number,) * 3), 0 if end == "top" else 14
        picture.paste(tint, (3, top, 9, top + 6))
        picture.save(folder / f"{number}.png")
        rows.append(f"{number}.png,{end},{tint}")
    (folder / "metadata.csv").write_text("\n".join([*rows, ""]))


def arguments():
    """The settings of each class and dataset that a stored config may name, by their owner in OLD_VALUES."""
    from vislab import models, text, tokenizers, training
    from vislab.datasets.registry import SOURCES

    kinds = {
        "data": training.DataModule,
        "model.backbone": models.Backbone,
        "model.conditioning": models.Conditioning,
        "model.evaluation": training.Evaluation,
        "model.optimizer": training.Optimizer,
        "model.sampling": models.Sampling,
    }
    named = {
        models: "Bitwise Categorical Causal CoInD Coordinates Denoising Distance Jepa LocalBackbone Masked "
        "Mixture Ordinal PerDimension SoftCategorical TokenDiffusion",
        tokenizers: "FSQ LocalFSQ Matte PerChannel Pixels Posed Pretrained VAE VQ",
        training: "TrainGenerator TrainTokenizer",
        text: "Letters Points24 Steering",
    }
    for module, names in named.items():
        kinds |= {f"{module.__name__}.{name}": getattr(module, name) for name in names.split()}
    signatures = {owner: inspect.signature(kind.__init__) for owner, kind in (kinds | SOURCES).items()}
    return {owner: list(signature.parameters)[1:] for owner, signature in signatures.items()}


def write_arguments(path):
    path.write_text("".join(f"{owner}: {' '.join(names)}\n" for owner, names in arguments().items()))


def make():
    """In the working folder. Judges get the weights that `restore` gives them, so their fingerprints hold."""
    from lightning import Trainer

    from vislab.cli import main
    from vislab.metrics import load_scorer, ruler
    from vislab.metrics.judges import store
    from vislab.models import Backbone, Denoising
    from vislab.studies import add_results, run_study
    from vislab.training import DataModule, Evaluation, TrainGenerator

    def restored_bank(data, fit=ruler.fitted_value_bank):
        bank = fit(data)
        bank.load_state_dict(as_restored(bank.state_dict()))
        return bank

    save = store.save_tensors
    patch.object(store, "save_tensors", lambda path, content: save(path, as_restored(content))).start()
    patch.object(ruler, "fitted_value_bank", restored_bank).start()
    for name, text in (("study", STUDY), ("task", TASK)):
        Path(f"{name}.yaml").write_text(text.lstrip())
        run_study(f"{name}.yaml", name)
    scorer = load_scorer("shapes2d", per_cell=10, image_size=16, judges_from="study")
    scorer.save("ruler.pt")
    add_results("study", scorer.evaluate(noise, n=12), arm="noise", seed=0, conditioning="exact")

    write_arguments(Path("arguments.txt"))
    write_tall_pictures(Path("tall"))
    settings = yaml.safe_load(STUDY)["base"] | {"data.options": {"image_size": 16}}
    flags = [f"--{key}={json.dumps(value)}" for key, value in settings.items() if key != "config"]
    data = ["--data.root=tall", "--data.hold_out=end=top,tint=green"]
    main(["fit", "--config=standard", "--config=dit", "--config=folder", *flags, *data, "--out=cropped"])

    parts = {"backbone": Backbone(8, 1, 2), "evaluation": Evaluation(2, 1, 1, 1)}
    module = TrainGenerator(Denoising(), **parts, tokenizer_config={"trainer": {"max_steps": 2}})
    trainer = Trainer(max_steps=2, accelerator="cpu", logger=False, enable_checkpointing=False)
    tall = DataModule("folder", "tall", hold_out="end=top,tint=green", options={"image_size": 16})
    trainer.fit(module, datamodule=tall)
    trainer.save_checkpoint("packed.ckpt")


def keep(made, out):
    """Without drawn pictures, logs, the names of this machine's folders, or what transformers wrote."""
    for path in sorted(made.rglob("*")):
        parts = path.relative_to(made).parts
        hidden = any(part.startswith(".") or part in ("samples", "figures", "logs") for part in parts)
        drawn = path.suffix in (".png", ".html", ".npz") and parts[0] != "tall"
        if not (path.is_dir() or hidden or drawn or ("model" in parts and path.name != "reasoner.json")):
            keep_file(path.read_bytes(), out.joinpath(*parts), made)


def keep_file(content, kept, made):
    if kept.suffix in (".pt", ".ckpt"):
        tensors = torch.load(io.BytesIO(content), weights_only=True)
        for name, carried in tensors.pop("run_files", {}).items():
            keep_file(carried.numpy().tobytes(), kept.with_name(f"{kept.name}.files") / name, made)
        outlined = mapped(tensors, outline)
        content = yaml.safe_dump(outlined, default_flow_style=None, width=200, sort_keys=False).encode()
        kept = kept.with_name(f"{kept.name}.outline")
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(content.replace(bytes(made), b"elsewhere"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["VISLAB_CACHE"] = f"{scratch}/.cache"
        make()
        keep(Path(scratch).resolve(), target)
