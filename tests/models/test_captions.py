"""Captions, from the wordings of a cell to a run that takes prompts."""

import copy
import csv
import json
import shutil

import numpy as np
import pytest
import torch
from conftest import assert_same_training, checkpoint, fit, randomise, sample_tokens
from PIL import Image

from vislab import load_run, models
from vislab.compose import Term, compose
from vislab.datasets.registry import open_data
from vislab.errors import VislabError
from vislab.io.yaml_files import read_yaml
from vislab.models import Captions, Noise, Sampling, TokenSpace
from vislab.models.generator import Generator
from vislab.models.text_encoders import EncodedCaptions, RandomWords, find_encoder
from vislab.probes import Ablate, Circuits, hooked, record, sites
from vislab.runtime import seeded

TEMPLATES = ["a {size} {color} {shape}", "this {shape} is {color} and also {size}"]
NEW = ["one {color} {shape}, rather {size}"]
CELL = "shape=triangle,color=blue,size=small"
RANDOM = ["--config=captions", "--model.conditioning.encoder=random", "--model.sampling.steps=2"]
TOKENS = TokenSpace((1, 2, 2), 3, torch.randn(8, 3, generator=torch.Generator().manual_seed(0)))


@pytest.fixture(scope="module")
def data():
    return open_data("shapes2d", options={"per_cell": 20})


def generator(data, objective=None, tokens=TOKENS, **settings):
    captions = Captions(**{"encoder": "random", "templates": TEMPLATES, "new_templates": NEW} | settings)
    backbone = models.Backbone(width=8, depth=2)
    model = Generator(
        objective or models.Denoising(), backbone, captions, tokens, data.split.space, [0, 3, 1]
    )
    captions.set_wordings(captions.wordings_for(data.source))
    return randomise(model)


def says(conditioner, embedded, caption):
    """Whether every row of an embedded condition is this caption, and then zeros."""
    expected = conditioner(conditioner.of_prompt(caption, 1))
    words, padding = embedded.tensor_split([expected.shape[1]], dim=1)
    return (
        words.shape[1] == expected.shape[1]
        and torch.allclose(words, expected, atol=1e-4)
        and not padding.any()
    )


def write_t5(folder):
    import tokenizers
    import transformers

    words = ["<unk>", "a", "large", "small", "red", "blue", "circle", "triangle"]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, unk_token="<unk>", model_max_length=20
    )
    tokenizer.save_pretrained(folder)
    config = transformers.T5Config(vocab_size=8, d_model=12, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    with seeded(0):
        transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def captioned(tmp_path_factory):
    """A run with a tiny T5. Its tokens are not snapped to codes, so any change shows in the images."""
    folder = tmp_path_factory.mktemp("captioned")
    encoder = f"--model.conditioning.encoder={write_t5(folder / 't5')}"
    templates = f"--model.conditioning.templates={json.dumps(TEMPLATES)}"
    pixels = ["--tokenizer.config=pixels", "--tokenizer.trainer.max_steps=0"]
    return fit(folder / "run", *RANDOM, encoder, templates, *pixels)


@pytest.fixture(scope="module")
def run(captioned):
    loaded = load_run(captioned)
    randomise(loaded.generator)
    return loaded


# Wordings.


def test_a_cell_is_asked_for_in_each_trained_wording_and_on_demand_in_the_new_ones(data):
    captions = generator(data).conditioner
    classes = torch.tensor([data.split.space.codes(CELL)])

    def asked(pick):
        return captions(captions.pick_values(classes, torch.full((1, 3), pick)))

    assert says(captions, asked(0.0), "a small blue triangle")
    assert says(captions, asked(0.99), "this triangle is blue and also small")
    with captions.new_wordings():
        assert says(captions, asked(0.0), "one blue triangle, rather small")
    assert says(captions, asked(0.0), "a small blue triangle")


def test_training_shows_every_trained_wording_of_a_cell_and_no_new_one(data):
    rows = data.rows("train", [0])
    classes, wordings = generator(data).conditioner.of_images(data.source, rows)
    assert np.array_equal(classes, data.source.table.labels[rows])
    assert {
        (*cell, wording) for cell, wording in zip(classes.tolist(), wordings[:, 0].tolist(), strict=True)
    } == {(*data.split.space.codes(cell), wording) for cell in data.split.cells(0) for wording in (0, 1)}


def test_a_withheld_factor_loses_its_words_and_a_replaced_one_changes_them(data):
    captions = generator(data, dropout=0.2).conditioner
    large, small = (captions.pick_values(torch.full((1, 3), code), torch.zeros(1, 3)) for code in (0, 1))
    is_color = torch.tensor([False, True, False])
    assert says(captions, captions(small), "a small blue triangle")
    assert says(captions, captions(small, ~is_color), "a small triangle")
    assert says(captions, captions.replaced(large, small, is_color), "a large blue circle")
    assert torch.equal(captions(small, False), captions(large, False))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"new_templates": ["a  {size} {color} {shape}"]}, "which the model trains on"),
        ({"templates": ["a {color} {shape}"]}, "lacks {size}"),
        ({"templates": []}, "A template is text"),
        ({"column": "text"}, "only the dataset `folder`"),
        ({"encoder": "no/such-model"}, "nor found on the hub"),
    ],
)
def test_bad_settings_are_refused(data, settings, message):
    with pytest.raises(VislabError, match=message):
        generator(data, **settings)


@pytest.mark.parametrize(
    ("dataset", "values", "cell", "caption"),
    [
        ("binding", 10, "circle=orange,square=red", "an orange circle and a red square"),
        ("counting", 3, "color=red,count=one", "one red circle"),
        ("counting", 10, "color=red,count=ten", "ten red circles"),
        ("relations", 6, "color=red,relation=left of", "a red circle left of a blue square"),
    ],
)
def test_the_scene_datasets_have_wordings_of_their_own(dataset, values, cell, caption):
    source = open_data(dataset, options={"per_cell": 5, "values": values}).source
    wordings, space = Captions().wordings_for(source), source.table.space
    assert wordings.captions[np.ravel_multi_index(space.codes(cell), space.shape)][0] == caption
    assert wordings.trained > 1 and wordings.new > 1
    assert len(set(np.ravel(wordings.captions))) == np.size(wordings.captions)


# The model.


def test_each_distinct_caption_is_encoded_once():
    encoder, encoded = RandomWords(), []
    encode = encoder.encode
    encoder.encode = lambda captions: encoded.extend(captions) or encode(captions)
    captions = ["only once", "red before blue", "only once", "blue before red"]
    for _ in range(2):
        vectors = EncodedCaptions(encoder, captions, captions).index_select(0, torch.arange(4))
    assert encoded == ["only once", "red before blue", "blue before red"]
    assert torch.equal(vectors[2, :2], encode(["only once"])[0]) and not vectors[2, 2].any()
    assert not torch.allclose(vectors[1, 0], vectors[3, 2], atol=0.01)  # a word's position counts


def test_padding_changes_no_prediction(data):
    model, x = generator(data), torch.randn(1, 4, 8)
    caption = model.conditioner(model.conditioner.of_prompt("a red circle", 1))
    padded = torch.cat([caption, torch.zeros(1, 5, 8)], dim=1)
    torch.testing.assert_close(model.backbone(x, padded), model.backbone(x, caption))


@pytest.mark.parametrize(
    "objective",
    [
        models.Denoising(),
        models.CoInD(),
        models.Masked(),
        models.Masked(jepa=models.Jepa([1])),
        models.Masked(models.Distance(), "vectors"),
        models.Masked(models.Mixture(), "vectors"),
        models.Masked(models.TokenDiffusion(), "vectors"),
        models.Causal(),
    ],
    ids=["dit", "coind", "maskgit", "jepa", "distance", "givt", "mar", "ar"],
)
def test_every_objective_learns_from_captions_and_samples_by_them(data, objective):
    is_mar = isinstance(getattr(objective, "head", None), models.TokenDiffusion)
    tokens = TokenSpace((1, 2, 2), 3, None) if is_mar else TOKENS  # or all its samples snap to one code
    model = randomise(generator(data, objective, tokens, dropout=0.2), 0.15)
    condition = model.conditioner.of_images(data.source, data.rows("train", [0])[:8])
    model.loss(tokens.complete(torch.randn(8, 4, 3)), condition, copy.deepcopy(model))["loss"].backward()
    assert model.conditioner.projection[0].weight.grad.abs().sum() > 0

    composes = getattr(getattr(objective, "head", None), "composes", True)
    sampling = Sampling(guidance=2 if composes else 1)
    first, second = (
        sample_tokens(model, torch.full((128, 3), code), Noise(range(128)), sampling) for code in (0, 1)
    )
    assert not torch.equal(first, second)


def test_a_pretrained_encoder_reads_a_caption_alike_in_any_batch(captioned):
    encoder = find_encoder(str(captioned.parent / "t5"))
    alone, batched = encoder.encode(["a circle"])[0], encoder.encode(["a circle", "a large red circle"])[0]
    torch.testing.assert_close(alone, batched, atol=1e-5, rtol=0)


# Runs.


def test_a_run_names_its_encoder_by_revision_and_holds_no_copy(captioned, tmp_path):
    encoder = find_encoder(str(captioned.parent / "t5"))
    conditioning = read_yaml(captioned / "config.yaml")["model"]["init_args"]["conditioning"]
    assert conditioning["init_args"]["encoder"] == f"{captioned.parent / 't5'}@{encoder.revision}"
    parts = {name.split(".")[2] for name in checkpoint(captioned)["state_dict"] if ".conditioner." in name}
    assert parts == {"projection", "withheld", "_extra_state"}
    edited = shutil.copytree(captioned.parent / "t5", tmp_path / "t5")
    (edited / "tokenizer_config.json").write_text("{}")
    with pytest.raises(VislabError, match="has changed"):
        find_encoder(f"{edited}@{encoder.revision}")


def test_its_stored_config_is_the_same_run_and_other_wordings_are_not(captioned, vislab, refused):
    vislab("fit", "--config", captioned / "config.yaml")
    other = '--model.conditioning.new_templates=["{size} {color} {shape}"]'
    assert "the captions differ" in refused("fit", "--config", captioned / "config.yaml", other)


def test_evaluation_scores_new_wordings_as_training_did(captioned, vislab):
    result = json.loads(vislab("evaluate", captioned, "--json"))
    assert result["levels"] == json.loads((captioned / "result.json").read_text())["levels"]
    assert {"new_wording_accuracy", "untrained_new_wording_accuracy"} <= set(result["levels"]["2"])


def test_the_score_of_new_wordings_comes_from_them(run):
    lengths = set()
    with hooked(run, {"cross.0.pattern": lambda x: lengths.update((x[:, 0, 0] > 0).sum(1).tolist())}):
        run.new_wording_scores(4, 0)
    assert lengths == {
        len(run.prompt_tokens(text)) for text in run.generator.conditioner.wordings.captions[0][2:]
    }


def test_a_prompt_draws_what_one_term_does_and_the_command_writes_it(run, captioned, vislab, tmp_path):
    images = run.sample(prompt="a red circle", n=3)
    assert torch.equal(images, compose([Term(run, "a red circle")], n=3))
    assert not torch.equal(images, run.sample(prompt="a blue circle", n=3))
    vislab("sample", captioned, "--prompt", "a red, red circle", "-n", 2, "--out", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out" / "metadata.csv").open()))
    assert rows == [{"file_name": f"00000{i}.png", "text": "a red, red circle"} for i in range(2)]


def test_guidance_and_composing_agree_whatever_the_captions_lengths(run):
    guided = run.sample(prompt="a small red circle", n=2, guidance=3)
    terms = [Term(run, "a small red circle", 3), Term(run, "circle", 1), Term(run, "circle", -1)]
    torch.testing.assert_close(compose(terms, n=2), guided, atol=1e-3, rtol=0)
    plain = run.sample(CELL, n=2)
    for settings in ({"contrast": 1}, {"compose": "seen"}, {"guidance": 3}):
        assert not torch.equal(run.sample(CELL, n=2, **settings), plain)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", ""], "The prompt is empty"),
        (["--prompt", " \u200b\n"], "The prompt is empty"),
        (["--prompt", "red " * 21], "has 21 tokens, and the encoder"),
        (["--prompt", "red", "--set", "contrast=1"], "a prompt has none"),
        (["--prompt", "red", "--to", "color=blue"], "go with --factors"),
        (["--factors", "shape=circle,color=red,size.radius=0.2"], "takes no exact values"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(captioned, refused, tmp_path, flags, message):
    assert message in refused("sample", captioned, *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_without_captions_takes_no_prompt(trained, refused, tmp_path):
    assert "without captions" in refused("sample", trained, "--prompt", "a circle", "--out", tmp_path / "out")
    assert "without captions" in refused("compose", trained, "a circle", "--out", tmp_path / "out.png")
    for request in ({}, {"factors": CELL, "prompt": "a circle"}):
        with pytest.raises(VislabError, match="either factors or a prompt"):
            load_run(trained).sample(**request)


def test_hooks_reach_the_cross_attention(run):
    assert sites(run)[-2:] == ["cross.3.pattern", "cross.3.heads"]
    images = run.sample(prompt="a red circle", n=2)
    pattern = record(run, "cross.1.pattern", images, prompt="a red circle")["cross.1.pattern"]
    assert run.prompt_tokens("a red circle") == ["a", "red", "circle"]
    assert pattern.shape == (2, 2, run.generator.backbone.tokens, 3)
    with hooked(run, {f"cross.{layer}.heads": torch.zeros_like for layer in range(4)}):
        assert torch.equal(run.sample(prompt="a red circle", n=2), run.sample(prompt="blue triangle", n=2))


def test_probes_run_on_captions(captioned, trained):
    settings = {"n": 2, "layers": [0], "factors": ["color"]}
    assert Circuits(**settings, steps=1).run(captioned)["runs"][0]["influence"]["color=red"] != [0]
    ablate = Ablate(**settings, units="cross-heads", controls=1)
    assert ablate.run(captioned)["runs"][0]["sets"]
    with pytest.raises(VislabError, match="no cross-attention"):
        ablate.run(trained)


def test_an_export_takes_prompts_and_names_no_folder(captioned, tmp_path, vislab, refused):
    assert "holds no path" in refused("export", captioned, "--out", tmp_path / "export")
    original = load_run(fit(tmp_path / "run", *RANDOM))
    vislab("export", tmp_path / "run", "--out", tmp_path / "export")
    assert "Its text encoder is random" in (tmp_path / "export" / "README.md").read_text(encoding="utf-8")
    exported = load_run(tmp_path / "export")
    for request in ({"prompt": "a circle"}, {"factors": CELL}):
        assert torch.equal(exported.sample(**request, n=2), original.sample(**request, n=2))
    config = tmp_path / "export" / "config.json"
    config.write_text(config.read_text().replace('"random"', json.dumps(str(captioned.parent / "t5")), 1))
    with pytest.raises(VislabError, match="only one on the hub"):
        load_run(tmp_path / "export")


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_and_can_start_another(tmp_path):
    whole = fit(tmp_path / "whole", *RANDOM)
    half = fit(tmp_path / "half", *RANDOM, "--trainer.max_steps=3")
    assert_same_training(whole, fit(half, *RANDOM, f"--ckpt_path={half}/checkpoints/last.ckpt"))
    flags = [f"--model.init_from={whole}", f"--model.conditioning.templates={json.dumps(TEMPLATES)}"]
    tuned = load_run(fit(tmp_path / "tuned", *RANDOM, *flags, "--trainer.max_steps=0"))
    assert tuned.generator.conditioner.wordings.captions[0][0] == "a large red circle"
    assert torch.equal(tuned.sample(prompt="circle"), load_run(whole).sample(prompt="circle"))


# A folder's own captions.


def own_folder(root, column="text", empty_cell=False):
    """Five images of each of four cells. Each caption names its image."""
    rows = []
    root.mkdir(exist_ok=True)
    for number in range(15 if empty_cell else 20):
        Image.new("RGB", (8, 8), (12 * number, 0, 0)).save(root / f"{number}.png")
        shape, color = ["ball", "cube"][number // 10], ["red", "blue"][number // 5 % 2]
        caption = {column: f"a {color} {shape}, number {number}"} if column else {}
        rows.append({"file_name": f"{number}.png", "shape": shape, "color": color} | caption)
    return rows


def opened(root, rows, kind="jsonl"):
    import pandas as pd

    table, path = pd.DataFrame(rows), root / f"metadata.{kind}"
    if kind == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{kind}")(path, index=False)
    return open_data("folder", root, hold_out=["shape=cube,color=blue"], options={"image_size": 8})


@pytest.mark.parametrize(("kind", "column"), [("csv", "Caption"), ("jsonl", "text"), ("parquet", "prompt")])
def test_each_image_trains_with_its_own_caption_and_test_images_ask_for_cells(tmp_path, kind, column):
    rows = own_folder(tmp_path, column)
    data, captions = opened(tmp_path, rows, kind), Captions(encoder="random")
    training = data.rows("train", [0])
    _, vectors = captions.of_images(data.source, training)
    expected = RandomWords().encode([rows[row][column] for row in training])
    assert torch.equal(vectors.index_select(0, torch.arange(len(training))), torch.stack(expected))
    asked = [set(of_cell) for of_cell in captions.wordings_for(data.source).captions]
    table = data.source.table
    assert asked == [{rows[row][column]} for row in table.some_per_cell("test", 1)]


def test_a_run_trains_on_a_folders_captions_and_samples_without_the_folder(tmp_path, vislab, refused):
    rows = own_folder(root := tmp_path / "images")
    opened(root, rows)
    settings = {
        "data": {"root": str(root), "hold_out": "shape=cube,color=blue", "options": {"image_size": 8}},
        "tokenizer": {"config": "pixels"},
        "trainer": {"max_steps": 2},
        "model": {"backbone": {"width": 8, "depth": 1}, "evaluation": {"final_samples": 1, "judge_steps": 1}},
    }
    (mine := tmp_path / "mine.yaml").write_text(json.dumps(settings))
    command = ["fit", "--config=dit", "--config=folder", *RANDOM, f"--config={mine}"]
    vislab(*command, "--out", tmp_path / "run")
    opened(root, [row | {"text": row["text"].upper()} for row in rows])
    assert "the captions differ" in refused(*command, "--out", tmp_path / "run")
    shutil.rmtree(root)
    assert load_run(tmp_path / "run").sample("shape=cube,color=blue", n=1).shape == (1, 3, 8, 8)


def test_captions_may_lie_in_text_files(tmp_path, capsys):
    rows = own_folder(tmp_path, None)
    assert opened(tmp_path, rows).source.captions("auto") is None
    assert "templates caption the images" in capsys.readouterr().err
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text(f"café\r\n{number}\r\n", encoding="utf-8-sig")
    assert opened(tmp_path, rows).source.captions("auto") == [f"café {number}" for number in range(20)]
    for damage, message in (
        (lambda path: path.write_text("\n"), "is empty"),
        (type(tmp_path).unlink, "is missing"),
    ):
        damage(tmp_path / "7.txt")
        with pytest.raises(VislabError, match=f"7.txt {message}"):
            opened(tmp_path, rows).source.captions("auto")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": " "}, "line 3: text is empty"),
        ({"text": "word " * 513}, "The caption of 2.png is too long"),
        ({"text": ["one", "two"]}, "holds lists"),
        ({"caption": "another"}, "Name that of the captions"),
    ],
)
def test_a_bad_caption_is_named_and_troubles_no_run_without_captions(tmp_path, change, message):
    rows = own_folder(tmp_path)
    sound = opened(tmp_path, rows).source.fingerprint
    rows[2] |= change
    source = opened(tmp_path, rows).source
    assert source.fingerprint == sound and source.captions("none") is None
    with pytest.raises(VislabError, match=message):
        Captions(encoder="random").of_images(source, np.arange(20))


def test_a_cell_without_images_needs_a_template(tmp_path):
    source = opened(tmp_path, own_folder(tmp_path, empty_cell=True)).source
    with pytest.raises(VislabError, match="no caption to ask for it by"):
        Captions().wordings_for(source)
    assert ["a blue cube"] in Captions(templates=["a {color} {shape}"]).wordings_for(source).captions
    with pytest.raises(VislabError, match="own captions"):
        Captions(dropout=0.1).wordings_for(source)
