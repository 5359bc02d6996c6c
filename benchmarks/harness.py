"""A model composed with itself in lm-evaluation-harness, against that model alone and vislab's own scores.

python benchmarks/harness.py [MODEL]

It needs the extra `harness`, and fails unless all three agree. The task's questions are model-written.
"""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import yaml

from vislab.cli import main
from vislab.text import LanguageModel
from vislab.text.composition.composed import load_composed

QUESTIONS = [  # the right answer comes first, and the space stands on either side of the cut
    {"prompt": "The sky is", "choices": [" blue", " a kind of green"]},
    {"prompt": "The sea is ", "choices": ["blue and green", "seven"]},
    {"prompt": "Two and five make", "choices": [" 7", " the sky"]},
    {"prompt": "The capital of France is", "choices": [" Paris", " São Paulo"]},
]
TOLERANCE, NEW_TOKENS = 1e-3, 6


def write_tasks(folder, questions):
    data = folder / "questions.jsonl"
    data.write_text("".join(json.dumps(question) + "\n" for question in questions))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")},
        "test_split": "test",
        "target_delimiter": "",
    }
    choose = {
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    write = {
        "output_type": "generate_until",
        "doc_to_text": "{{prompt.rstrip()}}",  # the harness has no token healing
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": ["<never>"], "max_gen_toks": NEW_TOKENS, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    }
    for name, task in (("choose", choose), ("write", write)):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"task": name} | common | task))


def in_harness(folder, kind, model_args):
    """The log probability of every choice, and the completion of every prompt."""
    out = Path(tempfile.mkdtemp(dir=folder))
    model = ["--model", kind, "--model_args", f"{model_args},dtype=float32", "--device", "cpu"]
    tasks = ["--tasks", "choose,write", "--include_path", str(folder), "--batch_size", "2"]
    with redirect_stdout(sys.stderr):
        main(["text", "harness", "run", *model, *tasks, "--log_samples", "--output_path", str(out)])

    def responses(task):
        (file,) = out.rglob(f"samples_{task}_*.jsonl")
        samples = sorted(map(json.loads, file.read_text("utf-8").splitlines()), key=lambda row: row["doc_id"])
        return [response for sample in samples for response in sample["filtered_resps"]]

    return [float(log_probability) for log_probability, _ in responses("choose")], responses("write")


def in_vislab(lm, questions):
    pairs = [(question["prompt"], choice) for question in questions for choice in question["choices"]]
    prompts = [question["prompt"].rstrip() for question in questions]
    return lm.score(*zip(*pairs, strict=True)), lm.complete(prompts, NEW_TOKENS)


def compare(model, folder):
    write_tasks(folder, QUESTIONS)
    copy = str(folder / "copy")  # under another name it is a second network, so the logits really are mixed
    LanguageModel.load(model, dtype="float32").save(Path(copy))
    composed = load_composed(model, [copy], [2.5], on_weights=False, dtype="float32")
    scores, texts = in_harness(folder, "hf", f"pretrained={model}")
    others = {
        "Composed, in the harness": in_harness(
            folder, "composed", f"base={model},expert1={copy},weight1=2.5"
        ),
        "Composed, in vislab": in_vislab(composed, QUESTIONS),
    }
    for name, (other_scores, other_texts) in others.items():
        gap = max(abs(alone - other) for alone, other in zip(scores, other_scores, strict=True))
        # With SentencePiece, the harness drops a completion's leading space.
        equal = sum(alone.lstrip() == other.lstrip() for alone, other in zip(texts, other_texts, strict=True))
        print(f"{name}: log probabilities within {gap:.1e}, and {equal} of {len(texts)} completions equal.")
        assert gap < TOLERANCE and equal == len(texts), (scores, other_scores, texts, other_texts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare((sys.argv[1:] or ["distilbert/distilgpt2"])[0], Path(scratch))
