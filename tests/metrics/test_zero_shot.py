"""A text-to-image model is scored with no dataset.

Most tests plant a matcher that knows a small world: bars and dots of a few colours, on white.
"""

import gc
import json
import re
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from PIL import Image
from scipy import ndimage
from tiny_hub import LONGEST, save_judge_model, save_pipeline
from torch.nn import functional as F
from torchvision.ops import box_convert

from vislab.errors import VislabError
from vislab.metrics import load_scorer
from vislab.metrics.judges.zero_shot import judge as judge_module
from vislab.metrics.judges.zero_shot import networks, objects
from vislab.splits import FactorSpace, Split
from vislab.studies import add_results

COLORS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
SHAPES = {"bar": (4, 12), "dot": (6, 6)}
CONCEPTS = [*COLORS, *SHAPES, "noise", "blank"]
SPLIT = Split.explicit(
    FactorSpace({"color": ["red", "blue"], "Shape": list(SHAPES)}), ["color=blue,shape=dot"]
)
TEMPLATE = "a {color} {Shape}"


def picture(*things, size=(60, 20)):
    """Objects such as "red bar", side by side. The light background makes each picture distinct."""
    pixels = torch.randint(245, 256, (size[1], size[0], 3), dtype=torch.uint8).numpy()
    for place, thing in enumerate(things):
        color, shape = thing.split()[-2:]
        height, width = SHAPES[shape]
        pixels[6 : 6 + height, 2 + 15 * place :][:, :width] = COLORS[color]
    return Image.fromarray(pixels)


def perfect(prompts):
    return [picture(prompt) for prompt in prompts]


def no_blue_dot(prompts):
    return perfect([prompt.replace("blue dot", "red dot") for prompt in prompts])


def blots(image):
    pixels = np.asarray(image)
    return [(pixels[place], place) for place in ndimage.find_objects(ndimage.label(pixels.min(2) < 128)[0])]


class PlantedMatcher:
    """Like SigLIP, it knows which colours and shapes there are, and not which belong together."""

    def __init__(self):
        self.sizes = []

    def embed_texts(self, texts):
        return F.normalize(torch.tensor([[float(word in text) for word in CONCEPTS] for text in texts]))

    def embed_images(self, images):
        texts = []
        for image in images:
            self.sizes.append(image.size)
            words = []
            for pixels, _ in blots(image):
                words.append(next((n for n, rgb in COLORS.items() if (pixels == rgb).all()), "noise"))
                words.append("bar" if pixels.shape[1] > 2 * pixels.shape[0] else "dot")
            texts.append("noise" if "noise" in words else " ".join(words) or "blank")
        return self.embed_texts(texts)


class PlantedFinder:
    def embed_texts(self, texts):
        self.queries = texts

    def propose(self, image, queries):
        boxes = [[x.start, y.start, x.stop, y.stop] for _, (y, x) in blots(image)] or [[0, 0, 5, 5]]
        shares = torch.tensor(boxes) / torch.tensor(image.size * 2)
        return box_convert(shares, "xyxy", "cxcywh"), torch.ones(len(boxes))


@pytest.fixture
def matcher(monkeypatch):
    planted = PlantedMatcher()
    planted.finder = PlantedFinder()
    monkeypatch.setattr("vislab.metrics.zero_shot.pin", lambda name: f"{name}@planted")
    for module in (judge_module, objects):
        monkeypatch.setattr(module, "load_matcher", lambda _: planted)
    monkeypatch.setattr(objects, "load_box_finder", lambda _: planted.finder)
    return planted


@pytest.fixture
def scorer(matcher):
    return load_scorer(split=SPLIT, judge="zero-shot", template=TEMPLATE)


def real_folder(folder, per_cell, mislabelled=0):
    """Of the seen cells alone. The first few red bars are in truth blue."""
    folder.mkdir()
    rows = []
    for cell in SPLIT.cells(0):
        for index in range(per_cell):
            thing = " ".join(cell.values())
            rows.append({"file_name": f"{len(rows)}.png", **cell})
            shown = "blue bar" if thing == "red bar" and index < mislabelled else thing
            picture(shown, size=(200 + index % 2, 40)).save(folder / rows[-1]["file_name"])
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return folder


def read(scorer, *images):
    """Each image's values, with None for none of them."""
    space = scorer.split.space
    tensors = torch.stack([torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 for image in images])
    return [
        [
            values[code] if code >= 0 else None
            for values, code in zip(space.factors.values(), codes, strict=True)
        ]
        for codes in scorer.ruler.jury.main.read(tensors).classes.tolist()
    ]


def test_each_factor_is_read_or_is_none_of_these(scorer):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 60, 3), dtype=np.uint8))
    images = picture("blue dot"), picture("red bar"), picture("green bar"), picture(), noise
    assert read(scorer, *images) == [["blue", "dot"], ["red", "bar"], [None, "bar"], [None] * 2, [None] * 2]


def test_scores_name_the_failing_factor_and_what_is_drawn_and_are_unchecked(scorer, matcher):
    matcher.sizes.clear()
    scores = scorer.evaluate_prompts(no_blue_dot, n=4)
    assert matcher.sizes == [(60, 20)] * 16  # each once, at its own size
    floor = {"untrained_accuracy": 0}
    assert scores["levels"] == {
        "0": {"accuracy": 1, "accuracy.color": 1, "accuracy.Shape": 1, **floor},
        "1": {"accuracy": 0, "accuracy.color": 0, "accuracy.Shape": 1, **floor},
    }
    asked, drawn = ({"color": color, "Shape": "dot"} for color in ("blue", "red"))
    assert scores["drawn_instead"] == [{"asked": asked, "read": drawn, "share": 1}]
    assert scores["faults"] == ["unchecked judge"]
    assert len(scores["warnings"]) == 1 and "unchecked" in scores["warnings"][0]


def test_real_images_of_seen_cells_measure_the_judge(matcher, tmp_path):
    load = partial(load_scorer, split=SPLIT, judge="zero-shot", template=TEMPLATE)
    scorer = load(root=real_folder(tmp_path / "real", 10, mislabelled=9))
    assert {(200, 40), (201, 40)} <= set(matcher.sizes)
    scores = scorer.evaluate_prompts(perfect, n=4)
    assert scores["levels"]["0"]["real_accuracy.color"] == pytest.approx(0.7)
    assert scores["levels"]["0"]["real_accuracy.Shape"] == 1
    assert scores["levels"]["1"]["estimated_accuracy"] == 1  # blue and dots are read rightly
    assert scores["faults"] == [] and "reads color rightly in only 70%" in scores["warnings"][0]

    copied = scorer.score([Image.open(tmp_path / "real" / "10.png")], ["color=red,shape=dot"])
    assert "copied samples" in copied["faults"] and "its 10.png" in copied["warnings"][0]

    few = load(root=real_folder(tmp_path / "few", 9))
    few.save(tmp_path / "ruler")
    scores = load_scorer(ruler=tmp_path / "ruler").evaluate_prompts(perfect, n=1)
    assert scores["faults"] == ["unchecked judge"] and "color=blue, Shape=dot" in scores["warnings"][0]


def test_a_value_of_one_cell_gets_enough_real_images(matcher, tmp_path, monkeypatch):
    monkeypatch.setattr("vislab.metrics.zero_shot.REAL_IMAGES", 6)
    root = real_folder(tmp_path / "real", 10)
    assert load_scorer(root=root, split=SPLIT, judge="zero-shot", template=TEMPLATE).ruler.faults == []


def test_the_estimate_is_the_product_of_the_values_accuracies(matcher, tmp_path):
    split = Split.explicit(SPLIT.space, ["color=red,shape=dot"])
    root = real_folder(tmp_path / "real", 10, mislabelled=4)
    table = pd.read_csv(root / "metadata.csv")
    table[table.Shape == "bar"].to_csv(root / "metadata.csv", index=False)
    load = partial(load_scorer, root=root, split=split, judge="zero-shot", template=TEMPLATE)
    assert "estimated_accuracy" not in load().evaluate_prompts(perfect, n=1)["levels"]["1"]  # no dot is real

    table.assign(color=table.color.mask(table.Shape == "dot", "blue")).to_csv(
        root / "metadata.csv", index=False
    )
    assert load().evaluate_prompts(perfect, n=1)["levels"]["1"]["estimated_accuracy"] == pytest.approx(0.6)


@pytest.mark.parametrize("checked", [False, True])
def test_models_stand_side_by_side_and_only_a_checked_judge_gives_a_verdict(
    checked, matcher, tmp_path, drawn_marks, monkeypatch
):
    root = real_folder(tmp_path / "real", 10) if checked else None
    scorer = load_scorer(root=root, split=SPLIT, judge="zero-shot", template="<b> {color} {Shape}")
    runs = [(model, seed) for model in (perfect, no_blue_dot) for seed in range(3)]
    for model, seed in runs:
        with monkeypatch.context() as patch:
            if (model, seed) != runs[-1]:
                patch.setattr("vislab.studies.outside.write_report", lambda _: None)
            scores = scorer.evaluate_prompts(model, n=4, seed=seed)
            add_results(tmp_path / "study", scores, arm=model.__name__, seed=seed)
    page = (tmp_path / "study" / "report.html").read_text()
    assert f"Level 1: {'agrees' if checked else 'inconclusive (unchecked judge)'}<" in page
    assert ("perfect (unchecked judge)" in page) != checked
    assert ("≈100.0" in page) == checked
    assert "<td>100% right</td><td>0% right; color: red (100%)</td>" in page
    assert "What the judge passed and failed" in page and "&lt;b&gt; {color}" in page
    assert "well formed" not in page.lower()

    reworded = load_scorer(root=root, split=SPLIT, judge="zero-shot", template=TEMPLATE)
    with pytest.raises(VislabError, match="same templates"):
        add_results(tmp_path / "study", reworded.evaluate_prompts(perfect, n=4), arm="new", seed=0)


def test_a_split_that_holds_nothing_out_gets_no_claim(matcher, tmp_path, monkeypatch):
    monkeypatch.setattr("vislab.studies.outside.write_report", lambda _: None)
    scorer = load_scorer(split=Split.explicit(SPLIT.space, []), judge="zero-shot", template=TEMPLATE)
    scores = scorer.evaluate_prompts(perfect, n=4)
    for arm in ("first", "second"):
        add_results(tmp_path, scores, arm=arm, seed=0, conditioning="captions")
    assert (
        json.loads((tmp_path / "runs/first/seed0/provenance.json").read_text())["conditioning"] == "captions"
    )
    assert json.loads((tmp_path / "study.json").read_text())["compare"] == []
    with pytest.raises(VislabError, match="this split has none"):
        add_results(tmp_path, scores, arm="third", seed=0, compare=["first > third"])


def test_the_sheet_has_what_passed_on_the_left_and_what_failed_on_the_right(scorer, tmp_path):
    scores = scorer.score([picture("blue dot"), picture("green dot")], ["color=blue,shape=dot"] * 2)
    scores.save_sheet(tmp_path / "sheet.png")
    pixels = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int)
    blue, green = (np.nonzero(abs(pixels - COLORS[name]).max(2) < 30)[1] for name in ("blue", "green"))
    assert blue.max() < pixels.shape[1] / 2 < green.min()


def test_a_killed_job_goes_on_and_a_folder_is_of_one_model(scorer, tmp_path):
    asked = []

    def counted(prompts, dies_after=None):
        if len(asked) == dies_after:
            raise KeyboardInterrupt
        asked.append(len(prompts))
        return no_blue_dot(prompts)

    evaluate = partial(scorer.evaluate_prompts, n=3, out=tmp_path / "killed")
    whole = evaluate(no_blue_dot, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        evaluate(partial(counted, dies_after=5))
    (tmp_path / "killed" / "000007.png").unlink()  # as if it had died amid a batch
    asked.clear()
    assert evaluate(counted) == whole == scorer.evaluate_prompts(no_blue_dot, n=3)
    assert asked == [1, 1, 1, 1, 4, 4]  # the single ones are to recognise the model
    files = sorted((tmp_path / "whole").glob("*.*"))
    assert all(file.read_bytes() == (tmp_path / "killed" / file.name).read_bytes() for file in files)

    def darker(prompts):
        return [image.point(lambda value: value // 2) for image in no_blue_dot(prompts)]

    for model, changes, message in [
        (darker, {}, "another model"),
        (perfect, {}, "another model"),  # which differs only in one small object of the held-out cell
        (no_blue_dot, {"seed": 1}, "another seed"),
        (no_blue_dot, {"template": "one {color} {Shape}"}, "other words"),
        (no_blue_dot, {"out": tmp_path}, "other files"),
    ]:
        with pytest.raises(VislabError, match=message):
            evaluate(model, **changes)
    assert evaluate(no_blue_dot) == whole

    unseeded = np.random.default_rng(0)
    for _ in range(2):
        evaluate(lambda prompts: unseeded.random((len(prompts), 8, 8, 3)), out=tmp_path / "unseeded")


def test_memory_stays_flat_at_ten_times_the_prompts(matcher, tmp_path):
    split = Split.explicit(FactorSpace({"color": ["red", "blue"]}), [])
    scorer = load_scorer(split=split, judge="zero-shot", template="a {color} bar")

    def peak(n):
        """Of Python's and NumPy's memory, and of the tensors that are alive at the last batch."""
        left, tensors = [2 * n], []

        def model(prompts):
            left[0] -= len(prompts)
            if not left[0]:
                tensors.extend(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor)
            return perfect(prompts)

        tracemalloc.start()
        try:
            scorer.evaluate_prompts(model, n, out=tmp_path / str(n), batch_size=5)
            return tracemalloc.get_traced_memory()[1], sum(tensors)
        finally:
            tracemalloc.stop()

    few, many = np.array(peak(15)), np.array(peak(150))
    assert (many - few < 2 * 135 * 60 * 20 * 3 / 2).all()  # half of the added images' bytes


def test_the_commands_go_from_words_to_scores(matcher, vislab, refused, tmp_path):
    file, samples = tmp_path / "split.json", tmp_path / "samples"
    make = ["data", "split", "--factor", "color=red, blue", "--factor", "Shape=bar,dot", "--out", file]
    vislab(*make, "--hold-out", "color=blue,shape=dot")
    assert "another split" in refused(*make)
    assert "twice" in refused(*make, "--factor", "color=green")
    assert "empty value" in refused(*make, "--factor", "size=big,")

    wording = ["--split", file, "--template", TEMPLATE, "--template", "one {color} {Shape}"]
    text = vislab("data", "prompts", *wording, "-n", 4)
    assert vislab("data", "prompts", *wording, "-n", 5).startswith(text)
    lines = list(map(json.loads, text.splitlines()))
    assert [line["prompt"] for line in lines[3::4]] == ["a blue dot", "one blue dot"] * 2
    assert lines[3]["cell"] == "color=blue,Shape=dot" and len({line["seed"] for line in lines}) == 16
    assert "too few" in refused("data", "prompts", *wording, "-n", 1)
    assert "lacks {Shape}" in refused("data", "prompts", *wording, "--template", "{color}")

    samples.mkdir()
    (samples / "metadata.jsonl").write_text(text)
    for line in lines:
        no_blue_dot([line["prompt"]])[0].save(samples / line["file_name"])
    command = ["evaluate", "--samples", samples, *wording, "--judge", "zero-shot"]
    scores = json.loads(vislab(*command, "--json", "--sheet", tmp_path / "sheet.png"))
    assert [level["accuracy"] for level in scores["levels"].values()] == [1, 0]
    assert matcher.sizes[-1] == (60, 20) and (tmp_path / "sheet.png").exists()
    assert all(words in vislab(*command) for words in ("samples (unchecked)", "color: red"))
    assert "real images" in vislab(*command, "--root", real_folder(tmp_path / "real", 10))

    assert "go with --judge" in refused(*command[:-2], "--dataset", "shapes2d")
    assert "no encoder" in refused(*command, "--encoder", "resnet18")
    assert "Without a dataset" in refused(*command, "--image-size", 64)
    assert "as they are" in refused(*command, "--root", tmp_path / "real", "--image-size", 64)
    assert "go with --samples" in refused("evaluate", tmp_path, "--judge", "zero-shot")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "a {colour} {Shape}"}, "Unknown factor 'colour'"),
        ({"template": None}, "needs a template"),
        ({"split": None}, "needs a split"),
        ({"judge": "clip"}, "Unknown judge"),
        ({"judge": None}, "go with the judge zero-shot"),
        ({"encoder": "resnet18"}, "no encoder"),
        ({"detector": True, "template": [TEMPLATE, "{color} {Shape}"]}, "one template"),
        ({"detector": True, "template": "a {color} {Shape} and a dog"}, "'a dog' has none"),
        ({"detector": True, "template": "a {color} {Shape} and a {color} dog"}, "describes one object"),
        ({"detector": True, "template": "see a {color:red=bar} and a {Shape}"}, "may both be 'a bar'"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused(matcher, changes, message):
    with pytest.raises(VislabError, match=message):
        load_scorer(**{"split": SPLIT, "judge": "zero-shot", "template": TEMPLATE} | changes)


def test_a_pipeline_that_returns_the_wrong_thing_is_refused(scorer):
    for model, message in [
        (lambda prompts: perfect(prompts) * 2, "2 images for 1"),
        (str, "must be a tensor"),
    ]:
        with pytest.raises(VislabError, match=message):
            scorer.evaluate_prompts(model)


def test_a_detector_binds_and_counts(matcher):
    def scorer_of(template, detector=True, **factors):
        split = Split.explicit(FactorSpace(factors), [])
        return load_scorer(split=split, judge="zero-shot", template=template, detector=detector)

    binding = partial(scorer_of, "a {bar} bar and a {dot} dot", bar=["red", "blue"], dot=["red", "blue"])
    scenes = picture("red bar", "blue dot"), picture("red dot", "blue bar"), picture("red bar"), picture()
    assert read(binding(), *scenes) == [["red", "blue"], ["blue", "red"], ["red", None], [None, None]]
    assert "--detector" in binding(False).ruler.warnings[-1] and len(binding().ruler.warnings) == 1

    counting = scorer_of("{count:2=two} {color} dots", count=[1, 2, 3], color=["red", "blue"])
    scenes = [picture(*["blue dot"] * count) for count in (1, 2, 4)] + [picture("red dot", "blue dot")]
    assert read(counting, *scenes) == [["1", "blue"], ["2", "blue"], [None, "blue"], ["2", None]]
    stained = picture("blue dot")
    stained.paste("black", (40, 5, 45, 10))
    assert read(counting, stained) == [["1", "blue"]]
    assert matcher.finder.queries == ["a red dot", "a blue dot"]

    colors = ["red", "blue"]
    with_article = scorer_of("{count:1=a} {color} dots", count=[1, 2], color=colors)
    assert read(with_article, *scenes[:2]) == [["1", "blue"], ["2", "blue"]]
    for template, counts in (("{count} {color} dots", [0, 1]), ("{count:1=one dot} in {color}", [1, 2])):
        with pytest.raises(VislabError, match="words for a count are numbers"):
            scorer_of(template, count=counts, color=colors)
    beside = partial(scorer_of, "a {bar} bar next to a {dot} dot", bar=colors, dot=colors)
    assert "--detector" in beside(False).ruler.warnings[-1]
    with pytest.raises(VislabError, match="read as one object"):
        beside()


def test_without_a_detector_seen_bindings_say_nothing_of_the_others(matcher, tmp_path):
    colors = ["red", "blue"]
    split = Split.explicit(
        FactorSpace({"bar": colors, "dot": colors}), ["bar=red,dot=blue", "bar=blue,dot=red"]
    )
    for color in colors * 2:
        picture(f"{color} bar", f"{color} dot").save(tmp_path / f"{len(list(tmp_path.iterdir()))}.png")
    labels = {"file_name": [f"{number}.png" for number in range(4)], "bar": colors * 2, "dot": colors * 2}
    pd.DataFrame(labels).to_csv(tmp_path / "metadata.csv", index=False)
    load = partial(load_scorer, root=tmp_path, split=split, judge="zero-shot")
    for detector in (False, True):
        ceilings = load(template="a {bar} bar and a {dot} dot", detector=detector).ruler.ceilings
        assert any(score["metric"] == "estimated_accuracy" for score in ceilings) == detector


def test_one_box_is_kept_for_each_object():
    first, second = [0, 0, 10, 10], [20, 0, 30, 10]
    twin, part, group, faint = [1, 0, 11, 10], [22, 2, 26, 6], [0, 0, 30, 10], [40, 0, 50, 10]
    boxes = torch.tensor([group, twin, second, part, first, faint]).float()
    scores = torch.tensor([0.9, 0.7, 0.5, 0.6, 0.8, 0.1])
    assert objects.single_objects(boxes, scores).tolist() == [first, second]


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "OwlViT"])
def test_a_network_gives_what_transformers_own_forward_pass_does(kind, tmp_path):
    pinned = networks.pin(str(save_judge_model(kind, tmp_path)))
    right, wrong = (networks.BoxFinder, networks.Matcher)[:: 1 if kind == "OwlViT" else -1]
    network, image, texts = right(pinned), picture("red bar"), ["a bar", "two dots"]
    ids = network.tokenizer(texts, padding="max_length", max_length=LONGEST, return_tensors="pt").input_ids
    expected = network.model(input_ids=ids, pixel_values=network.pixels([image]))
    if kind == "OwlViT":
        boxes, scores = network.propose(image, network.embed_texts(texts))
        torch.testing.assert_close(boxes, expected.pred_boxes[0])
        torch.testing.assert_close(scores, expected.logits[0].amax(1).sigmoid(), atol=1e-3, rtol=0)
    else:
        torch.testing.assert_close(network.embed_images([image]), expected.image_embeds)
        torch.testing.assert_close(network.embed_texts(texts), expected.text_embeds)

    with pytest.raises(VislabError, match="Shorten the template"):
        network.embed_texts(["a " * LONGEST])
    with pytest.raises(VislabError, match="Name a model of type"):
        wrong(pinned)
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(VislabError, match="has changed"):
        right(pinned)
    with pytest.raises(VislabError, match="Cannot load"):
        right(str(tmp_path))


def test_the_guide_scores_a_pipeline_of_diffusers(tmp_path, monkeypatch, drawn_marks):
    from diffusers import StableDiffusionPipeline

    page = (ROOT / "docs" / "guides" / "text-to-image.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) <= 15
    monkeypatch.chdir(tmp_path)  # where folders stand in for the hub
    save_judge_model("Siglip", tmp_path / judge_module.DEFAULT_MODEL)
    save_pipeline(tmp_path / re.search(r'from_pretrained\("(.*)"\)', code)[1])
    call = StableDiffusionPipeline.__call__

    def in_two_steps(self, prompt, generator=None, **options):
        return call(self, prompt, generator=generator, num_inference_steps=2, **options)

    monkeypatch.setattr(StableDiffusionPipeline, "__call__", in_two_steps)
    exec(code, guide := {})
    assert [cell["n"] for cell in guide["scores"]["cells"]] == [8] * 4
    assert "sd15 (unchecked judge)" in (tmp_path / "runs" / "colours" / "report.html").read_text()

    # The pipeline's own signature takes generators, so neither the batch size nor the output's type matters.
    monkeypatch.setattr(StableDiffusionPipeline, "__call__", call)
    for output_type, batch_size in (("np", 1), ("pt", 3)):
        pipeline = partial(guide["pipeline"], num_inference_steps=2, output_type=output_type)
        guide["scorer"].evaluate_prompts(pipeline, n=1, batch_size=batch_size, out=output_type)
        last, expected = (
            np.asarray(Image.open(f"{at}/000003.png"), int) for at in (output_type, "samples/sd15")
        )
        assert abs(last - expected).max() <= 1
