"""`vislab evaluate`."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vislab.cli.flags import (
    Commands,
    add_command,
    add_data,
    add_encoder,
    add_sampling,
    add_settings,
    add_template,
    add_trust,
    chosen_data,
    count,
    data_options,
    path,
    sampling_changes,
)
from vislab.cli.tables import print_table
from vislab.errors import listing, require
from vislab.faults import Fault

if TYPE_CHECKING:
    from vislab.metrics import Scorer
    from vislab.runs.run import Run

IMAGES = {
    "": "samples",
    "learned_": "samples, learned judge",
    "real_": "real images",
    "estimated_": "estimate, where there are none",
    "reconstruction_": "reconstructions",
    "untrained_": "untrained (floor)",
    "blank_": "noise or flat colour (floor)",
}
RATES = {
    "accuracy": "Accuracy %",
    "well_formed_accuracy": "And well formed %",
    "new_wording_accuracy": "In new wordings %",
    "retrieval_accuracy": "Retrieval %",
}
ZERO_SHOT_ARGUMENTS = ("root", "split", "hold_out", "judge", "template", "judge_model", "detector")
MISTAKES = 10  # the commonest, which the terminal shows
DISTANCES = {"frechet": "Fréchet", "kernel": "Kernel"}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, evaluate, "judge a run, or a labelled folder of any model's samples")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("folder", type=path, nargs="?", metavar="RUN")
    add("--samples", type=path, metavar="DIR", help="images with a metadata.csv of what each should show")
    add = parser.add_argument
    add("--dataset", metavar="NAME", help="the dataset that --samples imitates")
    add("--ruler", type=path, metavar="FILE", help="score by this file of `vislab data ruler`")
    about = "save samples that the judge passed and failed, with what it read"
    add("--sheet", type=path, metavar="FILE.png", help=about)
    add_scoring(parser)

    zero_shot = parser.add_argument_group("--samples of a text-to-image model, with no dataset")
    add = zero_shot.add_argument
    add("--judge", choices=["zero-shot"], help="needs --split and --template; real images in --root test it")
    add_template(zero_shot)
    add("--judge-model", metavar="NAME", help="a SigLIP or CLIP, on the hub or in a folder")
    about = "find and read each object on its own, for counting and binding; NAME is an OWL-ViT"
    add("--detector", nargs="?", const=True, default=False, metavar="NAME", help=about)

    arm = parser.add_argument_group("--samples as an arm of a study")
    add = arm.add_argument
    add("--into", type=path, metavar="STUDY", help="a study folder; needs --arm and --seed")
    add("--arm", metavar="NAME", help="the model's name in the report")
    about = "whether it got exact values, only classes, or text"
    add("--conditioning", choices=["exact", "quantised", "captions"], help=about)
    add("--step", type=int, metavar="N", help="the training step of --samples")
    about = "samples of earlier steps"
    add("--earlier", type=_earlier, action="extend", nargs="+", default=[], metavar="STEP=DIR", help=about)
    add_settings(arm, "--setup", "what the report says of it")
    add("--compare", action="append", metavar="CLAIM", help="such as 'dit > unet'; repeatable")
    add_data(parser)


def add_scoring(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", type=count, help="samples of each cell from RUN (default: as in its final evaluation)")
    add("--seed", type=int, metavar="N", help="(default: the run's)")
    add("--json", action="store_true")
    add_sampling(parser)
    add_trust(parser)
    add_encoder(parser)


def _earlier(text: str) -> tuple[int, Path]:
    step, _, folder = text.partition("=")
    if not (step.isdecimal() and folder):
        raise ArgumentTypeError(f"write {text!r} as STEP=DIR")
    return int(step), path(folder)


def evaluate(args: Namespace) -> None:
    about_arm = args.arm or args.step or args.earlier or args.conditioning or args.setup or args.compare
    require(args.into or not about_arm, "The flags that describe an arm go with --into STUDY.")
    compared = args.encoder or args.encoder_size or args.nearest or args.gallery
    names_data = args.dataset or args.split or args.hold_out or data_options(args)
    require(
        not args.ruler or not (compared or names_data or args.root),
        "A ruler brings its own dataset, split and encoder, and holds no training images.",
    )
    about_judge = args.template or args.judge_model or args.detector
    require(args.judge or not about_judge, "--template, --judge-model and --detector go with --judge.")
    require(not args.judge or not (args.ruler or compared), "--judge takes no ruler and no encoder.")
    if args.samples:
        return show_scores(_score_folders(args), args.json)
    require(not (args.judge or args.sheet), "--judge and --sheet go with --samples, such as RUN/samples.")
    require(not args.into, "--into goes with --samples. A run of vislab's joins a study by the study's file.")
    foreign = names_data or (args.root and not compared)
    require(not foreign, "A run brings its own dataset and split. The data flags go with --samples.")
    if args.ruler:
        return show_scores(_score_run_by_ruler(args), args.json)
    from vislab.runs.loading import load_run

    run = run_with_gallery(args) if compared else load_run(args.folder, trust=args.trust)
    show_scores(run.evaluate(args.n, args.seed, **sampling_changes(args)), args.json)


def _score_folders(args: Namespace) -> dict[str, Any]:
    has_judge = args.dataset or args.ruler or args.judge
    require(has_judge, "--samples needs --dataset or --ruler, whose judge to use, or --judge zero-shot.")
    require(
        not (args.n or args.set) and (args.into or args.seed is None),
        "-n, --seed and --set go with a RUN, not --samples.",
    )
    require(not args.into or (args.arm and args.seed is not None), "--into needs --arm and --seed.")
    steps = [step for step, _ in args.earlier]
    require(
        len(set(steps)) == len(steps) and all(step < (args.step or 0) for step in steps),
        "Each --earlier step must be another one, and below --step, which is that of --samples.",
    )
    from vislab.datasets.inspect.sheets import require_picture
    from vislab.metrics.judges.store import judges_in_study
    from vislab.metrics.samples import open_samples, save_nearest_to_samples, score_samples
    from vislab.metrics.scorer import load_scorer, scorer_for

    paths = dict([*args.earlier, (args.step or 0, args.samples)])
    if args.sheet:
        require_picture(args.sheet)
    if args.ruler or args.judge:
        scorer = _zero_shot_scorer(args) if args.judge else load_scorer(ruler=args.ruler, trust=args.trust)
        *frames, _, _, size = scorer.ruler.item_shape
        layout = (scorer.split, size, frames[0] if frames else 1, scorer.ruler.jury.reads_layouts)
        folders = {step: open_samples(path, *layout, scorer.ruler.resize) for step, path in paths.items()}
    else:
        data = chosen_data(args)
        source = data.source
        if args.nearest:
            has_encoder = args.encoder or source.photographs
            require(
                has_encoder, "The nearest training images are found by an encoder. Name one with --encoder."
            )
            require_picture(args.nearest)
        layout = (data.split, source.image_size, source.frames, source.layouts is not None)
        folders = {step: open_samples(path, *layout, source.resize) for step, path in paths.items()}
        scorer = scorer_for(
            args.dataset,
            data,
            args.encoder,
            encoder_size=args.encoder_size,
            gallery_size=args.gallery,
            judges_from=args.into if args.into and judges_in_study(args.into) else None,
            trust=args.trust,
        )
        if args.nearest and scorer.ruler.gallery:
            save_nearest_to_samples(args.nearest, folders[max(folders)], data, scorer.ruler.gallery.encoder)
    history = {step: score_samples(samples, scorer) for step, samples in folders.items()}
    if args.sheet:
        history[max(history)].save_sheet(args.sheet)
    if args.into:
        from vislab.studies.outside import add_results

        with redirect_stdout(sys.stderr if args.json else sys.stdout):
            add_results(
                args.into,
                history,
                arm=args.arm,
                seed=args.seed,
                conditioning=args.conditioning or "unknown",
                setup=dict(args.setup),
                compare=args.compare,
            )
    return history[max(history)]


def _zero_shot_scorer(args: Namespace) -> "Scorer":
    from vislab.metrics import load_scorer

    options = data_options(args)
    arguments = {name: vars(args)[name] for name in ZERO_SHOT_ARGUMENTS}
    taken = [name for name in options if name in ("name", *arguments)]
    require(not taken, f"--option cannot set {listing(taken)}.")
    return load_scorer(args.dataset, **arguments, **options)


def _score_run_by_ruler(args: Namespace) -> dict[str, Any]:
    from vislab.metrics import load_scorer
    from vislab.runs.loading import load_run
    from vislab.runs.store.exported import open_run

    scorer = load_scorer(ruler=args.ruler, trust=args.trust)
    run = load_run(args.folder, trust=args.trust)
    provenance = open_run(args.folder)[0].provenance()
    for part in ("data", "split"):
        same = provenance["fingerprints"][part] == scorer.ruler.fingerprints[part]
        require(same, f"The {part} of {args.folder} is not that of {args.ruler}.")
    n, seed = args.n or run.final_samples, run.seed if args.seed is None else args.seed
    scores = scorer.judge(run.draw_with_targets(run.all_numbers(n), n, seed, sampling_changes(args)))
    warnings = list(dict.fromkeys([*scores["warnings"], *run.warnings]))
    scores["faults"] = list(dict.fromkeys(scores["faults"] + provenance.get("faults", [])))
    saw_held_out = run.lineage.get("tokenizer_saw_held_out")
    return scores | {"warnings": warnings, "tokenizer_saw_held_out": saw_held_out}


def run_with_gallery(args: Namespace) -> "Run":
    from vislab.datasets.inspect.sheets import require_picture
    from vislab.probes.retrieval import with_gallery

    if args.nearest:
        require_picture(args.nearest)
    run = with_gallery(args.folder, args.encoder, args.encoder_size, args.root, args.trust, args.gallery)
    if args.nearest:
        run.training_data.open(args.root)
        run.save_nearest(args.nearest, args.seed, sampling_changes(args))
    return run


def _show_mistakes(drawn_instead: list[dict[str, Any]]) -> None:
    from vislab.metrics.judges.mistakes import what_differs

    rows = []
    for mistake in sorted(drawn_instead, key=lambda mistake: -mistake["share"])[:MISTAKES]:
        if wrong := what_differs(mistake["asked"], mistake["read"]):
            rows.append([" ".join(mistake["asked"].values()), ", ".join(wrong), f"{mistake['share']:.0%}"])
    if rows:
        print_table(["Asked for", "Drawn in its place", "Of its samples"], rows)


def show_scores(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(result, indent=2))
    levels, quality = result["levels"], result.get("quality", {})
    rates = [name for name in RATES if any(name in scores for scores in levels.values())]
    titles, images = {name: RATES[name] for name in rates}, IMAGES
    if "zero-shot" in result.get("judges", ()):
        titles |= {f"accuracy.{name}": f"{name} %" for name in result["cells"][0]["factors"]}
    if Fault.UNCHECKED_JUDGE in result.get("faults", ()):
        images = IMAGES | {"": "samples (unchecked)"}
    rows = []
    for level, scores in levels.items():
        for prefix, label in images.items():
            keys = [prefix + name for name in titles]
            if any(key in scores for key in keys):
                rows.append([level, label, *(f"{100 * scores[k]:.1f}" if k in scores else "" for k in keys)])
    print_table(["Level", "Images", *titles.values()], rows)
    _show_mistakes(result.get("drawn_instead", []))
    if "encoder" in result:
        rows = []
        for level, scores in quality.items():
            for prefix, label in IMAGES.items():
                if f"{prefix}frechet" in scores:
                    distances = [f"{scores[prefix + name]:.4g}" for name in DISTANCES]
                    rows.append([level, label, scores["n"], *distances])
        print_table(["Level", "Images", "Count", *DISTANCES.values()], rows)
        about = result["retrieval"]
        print(
            f"Retrieval and distances are in the features of {result['encoder']['label']}. The gallery has "
            f"{about['gallery_per_cell']} images a cell, and chance is {about['chance']:.1%}."
        )
    if result.get("tokenizer_saw_held_out"):
        print("The tokenizer saw held-out cells.")
    for warning in result["warnings"]:
        print(warning)
