"""Starting from another run's weights or tokenizer."""

import json
import shutil

import pytest
import torch
from conftest import TINY, TINY_FLAGS, call, checkpoint

from vislab import load_run
from vislab.errors import VislabError
from vislab.io.json_files import write_json
from vislab.splits import load_split
from vislab.studies import run_study
from vislab.studies.run import plan_study
from vislab.studies.spec import study_from
from vislab.tokenizers import FSQ

FLAGS = ["--config=dit", *(flag for flag in TINY_FLAGS if not flag.startswith("--tokenizer"))]
DEV = "--data.split=shapes2d-dev"


def start(out, *flags):
    call("fit", *FLAGS, *flags, "--out", out)
    return json.loads((out / "provenance.json").read_text())


def seen(name):
    split = load_split(name)
    return [split.space.format(cell) for cell in split.cells(level=0)]


def test_the_weights_and_the_scale_carry_over_and_every_ancestors_cells_are_recorded(
    tmp_path, trained, capsys
):
    child = start(tmp_path / "child", f"--model.init_from={trained}", DEV, "--trainer.max_steps=0")
    old, new = load_run(trained), load_run(tmp_path / "child")
    torch.testing.assert_close(dict(new.generator.named_parameters()), dict(old.generator.named_parameters()))
    torch.testing.assert_close(new.tokenizer.state_dict(), old.tokenizer.state_dict())
    assert "saw these held-out cells: shape=circle,color=red,size=large; shape=triangle" in new.warnings[-1]
    assert new.warnings[-1] in capsys.readouterr().err

    grandchild = start(tmp_path / "grandchild", f"--model.init_from={tmp_path / 'child'}")
    assert [ancestor["seen"] for ancestor in grandchild["ancestors"]] == [
        seen("shapes2d"),
        seen("shapes2d-dev"),
    ]
    assert "shape=triangle,color=blue,size=small" in grandchild["caveats"][0]
    assert (
        child["settings"]["model.init_from.weights"]
        != start(tmp_path / "other", f"--model.init_from={tmp_path / 'grandchild'}", "--trainer.max_steps=0")[
            "settings"
        ]["model.init_from.weights"]
    )


def test_another_conditioning_starts_untrained_on_the_old_backbone(tmp_path, trained, capsys):
    other = ["--model.conditioning.quantised=true", "--model.conditioning.entry=cross-attention"]
    assert not start(tmp_path, f"--model.init_from={trained}", *other, "--trainer.max_steps=0")["caveats"]
    assert "backbone.cross, conditioner.factors, which start untrained" in capsys.readouterr().err
    old, new = checkpoint(trained)["state_dict"], checkpoint(tmp_path)["state_dict"]
    assert torch.equal(new["generator.backbone.modulation.weight"], old["ema.backbone.modulation.weight"])


def test_a_generators_tokenizer_is_taken_without_training_and_rescaled(tmp_path, trained, monkeypatch):
    monkeypatch.setenv("VISLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(FSQ, "loss", None)
    provenance = start(tmp_path / "run", f"--tokenizer.config={trained}", DEV)
    assert [(ancestor["gave"], len(ancestor["seen"])) for ancestor in provenance["ancestors"]] == [
        ("tokenizer", 4)
    ]
    assert provenance["tokenizer_saw_held_out"] is True
    old, new = load_run(trained).tokenizer, load_run(tmp_path / "run").tokenizer
    assert torch.equal(old.decoder[0].weight, new.decoder[0].weight) and not torch.equal(old.mean, new.mean)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.backbone.depth=2", "another backbone"),
        ("--model.backbone.heads=4", "heads: stored 2"),
        ("--data.dataset=shapes2d-night", "has the factors"),
        ("--tokenizer.config=vq", "its own tokenizer"),
        ("--model.init_from=nowhere", "no run"),
    ],
)
def test_what_cannot_carry_over_is_refused(tmp_path, trained, refused, flag, message):
    assert message in refused("fit", *FLAGS, f"--model.init_from={trained}", flag, "--out", tmp_path)


def test_each_seed_of_a_study_has_its_own_ancestor_and_the_report_warns(tmp_path, capsys, drawn_marks):
    base = {key: value for key, value in TINY.items() if not key.startswith("tokenizer")} | {"config": "dit"}
    base |= {"trainer.max_steps": 1, "model.sampling.steps": 1}
    run_study({"base": base, "arms": {"a": {"tokenizer.config": "pixels"}}}, tmp_path / "first", seeds=[0, 1])
    tuned = {"model.init_from": f"{tmp_path}/first/runs/a/seed{{seed}}", "data.split": "shapes2d-dev"}
    run_study({"base": base, "arms": {"b": tuned}}, tmp_path / "second", seeds=[0, 1])
    assert "b: Its weights come from a run that saw" in capsys.readouterr().out
    provenance = json.loads((tmp_path / "second" / "runs" / "b" / "seed1" / "provenance.json").read_text())
    assert provenance["ancestors"][0]["run"].endswith("seed1")


@pytest.mark.parametrize("name", ["one", "seed{seed}"])
def test_a_study_does_not_average_runs_that_began_from_other_checkpoints(tmp_path, trained, name):
    ancestor = shutil.copytree(trained, tmp_path / name.format(seed=0))
    shutil.copytree(trained, tmp_path / "seed1")
    for folder in (ancestor, tmp_path / "seed1"):
        stored = checkpoint(folder)
        stored["state_dict"]["ema.backbone.position"] += 1
        torch.save(stored, folder / "checkpoints" / "step3.ckpt")
    base = {key: value for key, value in TINY.items() if not key.startswith("tokenizer")}

    def planned(file, seed):
        settings = {"model.init_from": f"{tmp_path}/{name}/checkpoints/{file}"}
        study = study_from({"base": base | settings, "arms": ["dit"], "seeds": seed}, "study")
        return plan_study(study, tmp_path / "study", []).jobs

    job = planned("last.ckpt", 0)["dit", 0]
    job.folder.start(job.config, job.settings)
    write_json(
        tmp_path / "study" / "study.json", {"format_version": 1, "name": "study", "arms": [], "compare": []}
    )
    planned("last.ckpt", 1)
    with pytest.raises(VislabError, match=r"model\.init_from"):
        planned("step3.ckpt", 1)
    shutil.copy(ancestor / "checkpoints" / "step3.ckpt", ancestor / "checkpoints" / "last.ckpt")
    with pytest.raises(VislabError, match=r"model\.init_from"):
        planned("last.ckpt", 0)
