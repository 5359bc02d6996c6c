"""The rows of the tables in docs/results/all-cells/README.md, from the files beside it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from vislab.metrics.scores import PIXEL_PROBE
from vislab.studies.report.claims import Claim, judge_claim, judge_probe_claim
from vislab.studies.spec import read_study
from vislab.studies.statistics import Estimate, correlation, values

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "all-cells"
LEVELS = (0, 1, 2)
WELL_FORMED = "well_formed_accuracy"
CLAIMS = [  # the claim, the paper's figures, the studies that test it, and the comparison
    (
        "1. Continuous or discrete tokens make little difference",
        "93 and 87",
        "tokenizers objectives",
        "matte-continuous = dit",
    ),
    ("2. DiT composes better than MaskGIT, on one tokenizer", "87 and 1", "objectives", "dit > maskgit"),
    ("2. The same, each on its best tokenizer", "87 and 1", "objectives", "dit > maskgit-256"),
    (
        "2. The same, both on MaskGIT's best",
        "87 and 1",
        "mechanisms tokenizers-float32",
        "matte-256 > maskgit",
    ),
    ("2. So does MAR", "82 and 1", "objectives", "mar > maskgit-256"),
    ("2. So does GIVT", "78 and 1", "objectives", "givt > maskgit-256"),
    ("3. Quantised conditioning harms DiT", "100 and 68", "conditioning objectives", "dit > quantised"),
    ("3. So does 10% factor dropout", "100 and 0", "conditioning objectives", "dit > dropout"),
    ("4. JEPA partly repairs MaskGIT", "45 and 1", "jepa objectives", "jepa > maskgit-256"),
]
ARMS = {
    "objectives": ["dit", "mar", "givt", "maskgit", "maskgit-256", "unet"],
    "conditioning": ["quantised", "dropout"],
    "tokenizers": ["matte-continuous"],
    "tokenizers-float32": ["matte-256"],
}
DATASET_CLAIMS = [
    ("shapes3d", "dit > maskgit"),
    ("kubric", "dit > maskgit"),
    ("shapes3d", "maskgit-jepa > maskgit"),
    ("kubric", "maskgit-jepa > maskgit"),
    ("cmnist", "dit > maskgit"),
    ("cmnist", "dit > dit-quantised"),
]
PROBED = ["maskgit", "maskgit-jepa", "dit"]
MECHANISMS = [  # the paper's figures are means over its layers, and over its pairs of concepts
    ("5. JEPA makes fewer heads polysemantic", "64 and 52", "heads: polysemantic"),
    ("5. And circuits overlap less", "64 and 49", "circuits: overlap"),
]
MEASURES = {
    "Polysemantic heads": "heads: polysemantic",
    "… when only the image varies": "heads: polysemantic.image",
    "… when only the condition varies": "heads: polysemantic.condition",
    "… before training": "heads: untrained.polysemantic",
    "Silent heads": "heads: silent",
    "Circuit overlap": "circuits: overlap",
    "… its split-half ceiling": "circuits: ceiling",
    "Linear readout, level 1": "decode: level1",
    "… of the input layer before training": "decode: untrained.level1",
}
ABLATIONS = {
    f"{what}, level {level}": f"{probe}: level{level}.{kind}"
    for probe, kind, what in [
        ("patch-neurons", "own", "Patch a factor's neurons: that factor"),
        ("patch-neurons", "others", "The same: the other factors"),
        ("patch-neurons", "shared", "Patch the shared neurons"),
        ("remove-heads", "own", "Remove a factor's heads: that factor"),
        ("remove-heads", "shared", "Remove polysemantic heads"),
    ]
    for level in (1, 2)
}
REMEDIES = [
    *("dit", "maskgit", "discrete-best", "discrete-t1", "discrete-seen-only", "dit-long", "discrete-long"),
    *("discrete-long-t1", "discrete-long-decay", "dit-hard", "best-hard", "dit-slate", "discrete-slate"),
    *("discrete-slate-t1", "dit-hard-slate", "best-hard-slate"),
]
REMEDY_CLAIMS = [
    "discrete-best = dit",
    "discrete-t1 = dit",
    "discrete-long = dit-long",
    "discrete-long-decay = dit-long",
    "discrete-slate = dit-slate",
    "best-hard > dit-hard",
    "best-hard-slate > dit-hard-slate",
]
CORNERS = ["", "-large-blue-triangle", "-small-blue-circle", "-large-blue-circle"]


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def rate(seeds: pd.DataFrame, arm: str, level: int, metric: str = "accuracy", interval: bool = True) -> str:
    return Estimate.of(values(seeds, arm, level, metric).tolist()).percent(interval=interval)


def levels(seeds: pd.DataFrame) -> list[int]:
    return sorted(set(seeds.level))


def by_level(seeds: pd.DataFrame, arm: str, metric: str) -> str:
    return " / ".join(rate(seeds, arm, level, metric, interval=False) for level in levels(seeds))


def comparison(seeds: pd.DataFrame, claim: str, level: int, metric: str = "accuracy") -> list[str]:
    """Both arms' means over their common seeds, the difference, the number of seeds and the verdict."""
    first, relation, second = claim.split()
    both_have = set(seeds.seed[seeds.arm == first]) & set(seeds.seed[seeds.arm == second])
    shared = seeds[seeds.seed.isin(both_have)]
    verdict = judge_claim(shared, Claim(first, relation, second), level, metric)
    means = " and ".join(rate(shared, arm, level, metric, interval=False) for arm in (first, second))
    return [means, verdict.gap.percent(signed=True), str(verdict.gap.n), verdict.worded()]


def judged_twice(seeds: pd.DataFrame, claim: str) -> list[str]:
    """A claim at level 2, by the geometric judge and by the pixel probe."""
    means, gap, _, outcome = comparison(seeds, claim, 2)
    _, probe_gap, _, probe_outcome = comparison(seeds, claim, 2, PIXEL_PROBE)
    return [means, gap, outcome, probe_gap, probe_outcome]


def claim_row(claim: str, paper: str, studies: str, compared: str) -> list[str]:
    seeds = pd.concat(map(read, studies.split()), ignore_index=True)
    return [claim, paper, *judged_twice(seeds, compared)]


def arm_row(seeds: pd.DataFrame, arm: str) -> list[str]:
    hardest = 100 * values(seeds, arm, 2, "accuracy")
    return [
        f"`{arm}`",
        str(len(hardest)),
        *(rate(seeds, arm, level, interval=level > 0) for level in LEVELS),
        f"{hardest.min():.0f} to {hardest.max():.0f}",
        rate(seeds, arm, 2, PIXEL_PROBE, interval=False),
        by_level(seeds, arm, WELL_FORMED),
        by_level(seeds, arm, "untrained_accuracy"),
    ]


def arm_rows(study: str, arms: Sequence[str] = ()) -> list[list[str]]:
    seeds = read(study)
    return [arm_row(seeds, arm) for arm in arms or seeds.arm.unique()]


def dataset(name: str) -> Iterator[list[str]]:
    seeds, quality = read(name), read(f"{name}-quality").groupby(["arm", "metric", "level"]).value.mean()
    named = [(f"`{arm}`", arm, "") for arm in seeds.arm.unique()]
    for label, arm, prefix in [
        *named,
        ("Reconstructions", "dit", "reconstruction_"),
        ("Real", "dit", "real_"),
    ]:
        yield [
            label,
            *(
                rate(seeds, arm, level, f"{prefix}accuracy", interval=level > 0 and not prefix)
                for level in LEVELS
            ),
            by_level(seeds, arm, prefix + WELL_FORMED),
            by_level(seeds, arm, f"{prefix}retrieval_accuracy"),
            " / ".join(f"{value:.1f}" for value in quality[arm, f"{prefix}frechet"]),
        ]


def dataset_claims() -> Iterator[list[str]]:
    for name, claim in DATASET_CLAIMS:
        seeds = read(name)
        for level in sorted(set(seeds.level) - {0}):
            *_, strict_outcome = comparison(seeds, claim, level, WELL_FORMED)
            yield [f"`{name}`", f"`{claim}`", str(level), *comparison(seeds, claim, level), strict_outcome]


def digit_row(seeds: pd.DataFrame, arm: str) -> list[str]:
    factors = ("accuracy.digit", "accuracy.color", WELL_FORMED, "reconstruction_accuracy", "real_accuracy")
    return [
        *(rate(seeds, arm, level) for level in (0, 1)),
        *(rate(seeds, arm, 1, metric, interval=False) for metric in factors),
    ]


def coverage_rows() -> Iterator[list[str]]:
    for share, seeds in read("coverage").groupby("data.coverage"):
        yield [f"{share:.0%}", *(rate(seeds, arm, level) for arm in seeds.arm.unique() for level in (0, 1))]


def probed(measure: str) -> pd.DataFrame:
    """By seed and arm."""
    rows = read("mechanisms-probes")
    return rows[rows.probe + ": " + rows.metric == measure].pivot(index="seed", columns="arm", values="value")


def probe_row(label: str, measure: str, signed: bool = False) -> list[str]:
    return [label, *(Estimate.of(probed(measure)[arm].dropna()).percent(signed) for arm in PROBED)]


def mechanism_claim(claim: str, paper: str, measure: str) -> list[str]:
    plain, jepa = probed(measure)["maskgit"], probed(measure)["maskgit-jepa"]
    gap, both = Estimate.of(plain - jepa), f"{100 * plain.mean():.1f} and {100 * jepa.mean():.1f}"
    outcome = judge_probe_claim(read("mechanisms"), Claim("maskgit", ">", "maskgit-jepa"), gap).worded()
    return [claim, paper, both, gap.percent(signed=True), outcome, "", ""]


def prediction_row(label: str) -> list[str]:
    by_arm, seeds = probed(MEASURES[label]), read("mechanisms")
    related = (correlation(by_arm[arm], values(seeds, arm, 2, "accuracy"))[0] for arm in PROBED)
    return [label, *(estimate.plain(2) for estimate in related)]


def scene_row(seeds: pd.DataFrame, arm: str) -> list[str]:
    """Level k is k + 1 objects."""
    return [
        f"`{arm}`",
        *(rate(seeds, arm, level, interval=level in (4, 7)) for level in (0, 1, 2, 4, 7)),
        *(
            rate(seeds, arm, 7, metric, interval=False)
            for metric in ("accuracy.objects", "well_formed_accuracy")
        ),
    ]


def free_scene_row(seeds: pd.DataFrame, model: str, steps: int) -> list[str]:
    composed, direct = f"{model}-empty+steps-{steps}", f"{model}-direct+steps-{steps}"
    return [
        f"`{model}`",
        str(steps),
        rate(seeds, composed, 0, interval=False),
        rate(seeds, composed, 4),
        rate(seeds, composed, 4, WELL_FORMED, interval=False),
        rate(seeds, direct, 4),
        *(rate(seeds, arm, 7, interval=False) for arm in (composed, direct)),
    ]


def remedy_claim(claim: str) -> list[str]:
    return [f"`{claim}`", *judged_twice(read("remedies"), claim)]


def remedy_rows() -> Iterator[list[str]]:
    seeds, costs = read("remedy-corners"), read("remedy-costs").set_index("arm")
    costs /= costs.loc["dit"]

    def corner(arm: str) -> str:
        if arm not in set(seeds.arm):
            return "not run"
        accuracy = Estimate.of(values(seeds, arm, 2, "accuracy").tolist())
        well_formed = values(seeds, arm, 2, WELL_FORMED).mean()
        return f"{accuracy.percent()} / {100 * well_formed:.0f}"

    for remedy in read_study("remedy-corners").arms:
        name, _, split = remedy.partition("+split-")
        if split == "shapes2d" and name != "coind":  # whose loss has since changed
            arms = [remedy + suffix for suffix in CORNERS]
            seen = seeds.accuracy[seeds.arm.isin(arms) & (seeds.level == 0)].mean()
            cost = " / ".join(f"{ratio:.1f}" for ratio in costs.loc[name])
            yield [f"`{name}`", f"{100 * seen:.1f}", *map(corner, arms), cost]


def continuation_row(label: str, metric: str) -> list[str]:
    seeds = read("kubric")
    return [label, *(f"{values(seeds, 'dit-context', level, metric).mean():.1f}" for level in LEVELS)]


def tables() -> dict[str, Iterable[list[str]]]:
    scenes, rescue, digits = read("projective"), read("rescue"), read("cmnist")
    return {
        "claims": [claim_row(*claim) for claim in CLAIMS] + [mechanism_claim(*claim) for claim in MECHANISMS],
        "arms": [row for study, arms in ARMS.items() for row in arm_rows(study, arms)],
        **{study: arm_rows(study) for study in ("family", "corners", "jepa", "heads")},
        "remedies": arm_rows("remedies", REMEDIES),
        "remedy claims": list(map(remedy_claim, REMEDY_CLAIMS)),
        "remedy corners": list(remedy_rows()),
        "projective-free": [
            free_scene_row(read("projective-free"), model, steps)
            for steps in (1, 12)
            for model in ("local", "attention", "reach")
        ],
        "mechanisms": [probe_row(label, measure) for label, measure in MEASURES.items()],
        "ablations": [probe_row(label, measure, signed=True) for label, measure in ABLATIONS.items()],
        "predictions": [prediction_row(label) for label in ("Polysemantic heads", "Circuit overlap")],
        "projective": [
            scene_row(scenes, f"{model}-{way}")
            for model in ("dit", "maskgit", "ar", "adaln")
            for way in ("empty", "null", "direct")
            if f"{model}-{way}" in set(scenes.arm)
        ],
        "rescue": [
            [f"`{arm}`", str(level), *comparison(rescue, f"{arm}-composed > {arm}", level)]
            for arm in ("pixels", "dit", "maskgit")
            for level in (1, 2)
        ],
        "dataset claims": list(dataset_claims()),
        "cmnist": [[f"`{arm}`", *digit_row(digits, arm)] for arm in digits.arm.unique()],
        "coverage": list(coverage_rows()),
        "shapes3d": list(dataset("shapes3d")),
        "kubric": list(dataset("kubric")),
        "continuation": [
            continuation_row("`dit-context`", "continuation_psnr"),
            continuation_row("Repeating the last frame", "repeat_psnr"),
            continuation_row("Reconstructions", "reconstruction_psnr"),
        ],
    }
