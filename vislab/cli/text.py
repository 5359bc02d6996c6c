"""`vislab text`. A command that answers prompts prints each record with its results, as JSON Lines."""

import json
import re
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import asdict
from itertools import permutations
from statistics import fmean
from typing import Any

from vislab.cli.flags import (
    Commands,
    add_command,
    add_group,
    count,
    path,
)
from vislab.cli.tables import print_table
from vislab.errors import require
from vislab.extras import import_extra
from vislab.progress import note

EXPERT = re.compile(r"(?s)^(?:([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?)\s*\*\s*)?(.*)")  # [WEIGHT*]MODEL


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "text", "compose, steer or teach language models")

    parser = add_command(
        group, compose, "complete or score prompts with base + sum(weight * (expert - base))"
    )
    _add_model(parser)
    add = parser.add_argument
    add("experts", nargs="+", type=str.lstrip, metavar="EXPERT", help="[WEIGHT*]MODEL")
    add("--task-arithmetic", action="store_true", help="add up weights, and not logits")
    add("--score", action="store_true", help="give the log probability of each record's answer")
    add("--temperature", type=float, help="sample (default: greedy)")
    add("--batch-size", type=count, default=16, metavar="N")
    add("--seed", type=int, default=0, metavar="N")

    parser = add_command(group, harness, "run lm-evaluation-harness, with the further model `composed`")
    about = "as for lm-eval: run --model composed --model_args base=MODEL,expert1=MODEL --tasks TASK"
    parser.add_argument("arguments", nargs=REMAINDER, metavar="run ...", help=about)

    parser = add_command(group, screen, "measure which behaviours a model obeys when it is told in words")
    _add_model(parser, needs_prompts=False)
    _add_behaviours(parser, "*")
    parser.add_argument("-n", type=count, default=16, help="prompts (default: 16)")
    parser.add_argument("--json", action="store_true")

    parser = add_command(group, learn, "train a steering token for each behaviour that has none yet")
    _add_model(parser, needs_prompts=False)
    _add_behaviours(parser, "+")
    add = parser.add_argument
    add("--tokens", type=path, required=True, metavar="DIR", help="the folder of tokens")
    add("--and", dest="joining", action="store_true", help="then train <and> on their pairs")
    add("--orthogonality", type=float, default=0.5, metavar="W", help="(default: 0.5)")
    add("--temperature", type=float, default=1.0, help="of the distillation (default: 1)")
    _add_training(parser, steps=80, lr=0.03, batch_size=4)

    parser = add_command(group, steer, "answer prompts under some behaviours, and verify the answers")
    _add_model(parser)
    _add_behaviours(parser, "+")
    add = parser.add_argument
    add("--tokens", type=path, metavar="DIR", help="the folder of tokens")
    add("--method", choices=["instructions", "concatenation", "word", "and", "hybrid"], default="and")

    parser = add_command(group, teach, "fine-tune a model on records with a prompt, steps and an answer")
    _add_model(parser, new_tokens=None)
    parser.add_argument("--method", choices=["direct", "cot", "coconut"], default="coconut")
    parser.add_argument("--out", type=path, required=True, metavar="DIR", help="a new or empty folder")
    _add_training(parser, steps=1000, lr=1e-4, batch_size=8)

    parser = add_command(group, reason, "answer prompts with a model from `teach`")
    _add_model(parser, new_tokens=128, dtype=False)  # a taught model is stored in float32

    about = "deal solvable puzzles, as records for `teach` and `reason`"
    add = add_command(group, points24, about, device=False).add_argument
    add("-n", type=count, required=True)
    add("--target", type=count, default=24, choices=[12, 24])
    add("--double", action="store_true", help="red cards count double")
    add("--seed", type=int, default=0, metavar="N")


def _add_model(
    parser: ArgumentParser, new_tokens: int | None = 64, needs_prompts: bool = True, dtype: bool = True
) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a causal model on the hub or in a folder")
    about = "JSON Lines" if needs_prompts else "JSON Lines (default: built-in questions)"
    add("--prompts", type=path, required=needs_prompts, metavar="FILE", help=about)
    if new_tokens:
        add("--max-new-tokens", type=count, default=new_tokens, metavar="N", help="(default: %(default)s)")
    if dtype:
        about = "(default: bfloat16 if the model is stored so and the device has it)"
        add("--dtype", choices=["auto", "float32", "bfloat16"], default="auto", help=about)


def _add_behaviours(parser: ArgumentParser, nargs: str) -> None:
    add = parser.add_argument
    add("behaviours", nargs=nargs, metavar="BEHAVIOUR", help="such as spanish or one-sentence")
    add("--behaviour-file", type=path, metavar="FILE", help="YAML with behaviours of your own")
    add("--system", metavar="TEXT", help="the system prompt (default: the model's)")


def _add_training(parser: ArgumentParser, steps: int, lr: float, batch_size: int) -> None:
    add = parser.add_argument
    add("--steps", type=count, default=steps, metavar="N", help="(default: %(default)s)")
    add("--lr", type=float, default=lr, help="(default: %(default)s)")
    add("--batch-size", type=count, default=batch_size, metavar="N", help="(default: %(default)s)")
    add("--seed", type=int, default=0, metavar="N")


def _print(records: Iterable[dict[str, Any]], **results: Iterable[object]) -> None:
    for record, *values in zip(records, *results.values(), strict=True):
        print(json.dumps(record | dict(zip(results, values, strict=True))))


def compose(args: Namespace) -> None:
    from vislab.text.composition.composed import load_composed
    from vislab.text.lm.records import read_records

    records = read_records(args.prompts, *["answer"] * args.score)
    terms = [EXPERT.findall(expert)[0] for expert in args.experts]
    experts = [name for _, name in terms]
    weights = [float(weight or 1) for weight, _ in terms]
    lm = load_composed(args.model, experts, weights, on_weights=args.task_arithmetic, dtype=args.dtype)
    prompts = [record["prompt"] for record in records]
    if args.score:
        answers = [record["answer"] for record in records]
        return _print(records, log_probability=lm.score(prompts, answers, args.batch_size))
    decoding = {"batch_size": args.batch_size, "temperature": args.temperature, "seed": args.seed}
    _print(records, output=lm.complete(prompts, args.max_new_tokens, **decoding))


def harness(args: Namespace) -> None:
    command_line = import_extra("lm_eval.__main__", "harness")
    import_extra("vislab.text.composition.harness", "harness")
    own_arguments = sys.argv
    sys.argv = ["lm-eval", *args.arguments]  # the harness reads them nowhere else
    try:
        command_line.cli_evaluate()
    finally:
        sys.argv = own_arguments


def screen(args: Namespace) -> None:
    from vislab.text import LanguageModel, Steerer, read_behaviours
    from vislab.text.steering.questions import questions
    from vislab.text.steering.steerer import obeyed

    behaviours = read_behaviours(args.behaviours, args.behaviour_file)
    prompts = questions(args.prompts)[-args.n :]
    steerer = Steerer(LanguageModel.load(args.model, dtype=args.dtype), args.system)
    uninstructed = steerer.answer(prompts, [], "instructions", args.max_new_tokens)
    rates = {}
    for behaviour in behaviours:
        instructed = steerer.answer(prompts, [behaviour], "instructions", args.max_new_tokens)
        rates[behaviour.name] = {
            "told": fmean(obeyed([behaviour], instructed)),
            "untold": fmean(obeyed([behaviour], uninstructed)),
            "n": len(prompts),
        }
    if args.json:
        return print(json.dumps(rates, indent=2))
    rows = ([name, f"{100 * row['told']:.0f}", f"{100 * row['untold']:.0f}"] for name, row in rates.items())
    print_table(["Behaviour", "Obeyed when told, %", "Untold, %"], rows)


def learn(args: Namespace) -> None:
    from vislab.io.files import exclusive
    from vislab.text import LanguageModel, Steerer, read_behaviours
    from vislab.text.lm.loading import revision
    from vislab.text.lm.tuning import resumable
    from vislab.text.steering.distillation import Distillation
    from vislab.text.steering.questions import questions
    from vislab.text.steering.steerer import AND, obeyed

    behaviours = read_behaviours(args.behaviours, args.behaviour_file)
    prompts = questions(args.prompts)
    pairs = [pair for pair in permutations(behaviours, 2) if pair[0].category != pair[1].category]
    require(pairs or not args.joining, "--and needs behaviours of at least two categories.")
    require(args.orthogonality >= 0, "--orthogonality must not be negative.")
    distillation = Distillation(args.steps, args.lr, args.batch_size, args.temperature)
    steerer = Steerer(LanguageModel.load(args.model, dtype=args.dtype), args.system)
    model = [revision(args.model), str(steerer.lm.model.dtype), args.system]
    settings = [model, prompts, args.max_new_tokens, asdict(distillation), args.seed]
    with exclusive(args.tokens):
        for name in steerer.load(args.tokens).tokens.keys() & {*args.behaviours, *[AND] * args.joining}:
            note(f"{args.tokens} has <{name}> already. Remove its file to train it again.")
        for behaviour in behaviours:
            if behaviour.name in steerer.tokens:
                continue
            with resumable(args.tokens, behaviour.name, [settings, asdict(behaviour)]) as checkpoint:
                lessons = steerer.lessons(prompts, [behaviour], args.max_new_tokens)
                rate = fmean(obeyed([behaviour], [lesson.answer for lesson in lessons]))
                note(f"Told in words, the model obeys {behaviour.name} in {rate:.0%} of its answers.")
                steerer.learn_behaviour(lessons, distillation, args.seed, checkpoint=checkpoint)
                steerer.save(args.tokens, behaviour.name)
        if args.joining and AND not in steerer.tokens:
            joined = [
                [asdict(behaviour), steerer.tokens[behaviour.name].tolist()] for behaviour in behaviours
            ]
            with resumable(args.tokens, AND, [settings, joined, args.orthogonality]) as checkpoint:
                lessons = []
                for index, pair in enumerate(pairs):
                    share = prompts[index :: len(pairs)] or prompts
                    lessons += steerer.lessons(share, pair, args.max_new_tokens)
                steerer.learn_and(lessons, distillation, args.seed, args.orthogonality, checkpoint=checkpoint)
                steerer.save(args.tokens, AND)


def steer(args: Namespace) -> None:
    require(args.tokens or args.method == "instructions", f"The method {args.method} needs --tokens.")
    require(not args.tokens or args.tokens.is_dir(), f"{args.tokens} is not a folder of tokens.")
    from vislab.text import LanguageModel, Steerer, read_behaviours
    from vislab.text.lm.records import read_records
    from vislab.text.steering.quality import distinct_bigrams

    behaviours = read_behaviours(args.behaviours, args.behaviour_file)
    records = read_records(args.prompts)
    steerer = Steerer(LanguageModel.load(args.model, dtype=args.dtype), args.system)
    if args.tokens:
        steerer.load(args.tokens)
    prompts = [record["prompt"] for record in records]
    answers = steerer.answer(prompts, behaviours, args.method, args.max_new_tokens)
    verdicts = [
        {behaviour.name: behaviour.obeyed(answer.text, answer.finished) for behaviour in behaviours}
        for answer in answers
    ]
    texts = [answer.text for answer in answers]
    _print(records, output=texts, obeyed=verdicts, distinct_bigrams=map(distinct_bigrams, texts))


def teach(args: Namespace) -> None:
    from vislab.io.files import exclusive, require_empty
    from vislab.text import LanguageModel, Reasoner
    from vislab.text.lm.loading import chosen_dtype, revision
    from vislab.text.lm.records import read_records
    from vislab.text.lm.tuning import checkpoint_file, resumable

    records = read_records(args.prompts, "answer", *["steps"] * (args.method != "direct"))
    bf16 = chosen_dtype(args.model, args.dtype) == "bfloat16"
    recipe = (args.method, args.steps, args.lr, args.batch_size, args.seed)
    settings = [revision(args.model), bf16, records, recipe]
    if not checkpoint_file(args.out, "training", settings).exists():  # else the files are its own, half saved
        require_empty(args.out)
    reasoner = Reasoner(LanguageModel.load(args.model, dtype="float32"))
    with exclusive(args.out), resumable(args.out, "training", settings) as checkpoint:
        reasoner.train(records, *recipe, checkpoint=checkpoint, bf16=bf16)
        reasoner.save(args.out)
    note(f"Wrote the model to {args.out}")


def reason(args: Namespace) -> None:
    from vislab.text import Reasoner
    from vislab.text.lm.records import read_records

    records = read_records(args.prompts)
    reasoner = Reasoner.load(path(args.model))
    answers = reasoner.answer([record["prompt"] for record in records], args.max_new_tokens)
    _print(records, written=[steps for steps, _ in answers], output=[answer for _, answer in answers])


def points24(args: Namespace) -> None:
    from vislab.text.reasoning.points24 import deal

    _print(puzzle.record() for puzzle in deal(args.n, [(args.double, args.target)], args.seed))
