"""Settings that vislab 0.1.0 did not store, each with the value that gives its behaviour.

When you add a setting, add its line here. `vislab/runs/store/migrate.py` writes them into what it reads.
"""

from collections.abc import Mapping
from typing import Any

import torch

OLD_VALUES: dict[str, dict[str, Any]] = {
    # Keys, by their section of a config.
    "data": {"coverage": None},
    "model.backbone": {},
    "model.conditioning": {"embedding": "mlp"},
    "model.evaluation": {"judge": None, "metrics": None},
    "model.optimizer": {},
    "model.sampling": {"eta": None, "contrast": None, "overprompt": None, "options": None},
    "trainer": {
        "benchmark": None,
        "deterministic": None,
        "fast_dev_run": False,
        "gradient_clip_algorithm": None,
        "limit_train_batches": None,
        "max_epochs": None,
        "min_epochs": None,
        "min_steps": None,
        "overfit_batches": 0.0,
        "strategy": "auto",
        "sync_batchnorm": False,
    },
    # Arguments, by the class path that a config stores.
    "vislab.models.Denoising": {"shift": 1.0},
    "vislab.models.Jepa": {"teacher_decay": None},
    "vislab.models.Masked": {"mask_ratios": "cosine"},
    "vislab.text.Letters": {"dtype": "float32", "preamble": ""},
    "vislab.text.Points24": {"dtype": "float32"},
    "vislab.text.Steering": {
        "dtype": "float32",
        "reserved": 0,
        "every_order": True,
        "topic_encoder": None,
        "strength": 1.0,
        "layer": None,
        "rank": 8,
        "density": 0.5,
    },
    "vislab.tokenizers.Matte": {"groups": None, "made_up": 0.0},
    "vislab.training.TrainGenerator": {"init_from": None, "compile": False},
    "vislab.training.TrainTokenizer": {},
    # Options, by the dataset's name. A config stores only those that were given, so old defaults stand here.
    "arrays": {
        "image_size": 32,
        "resize": "crop",
        "part_column": "none",
        "check_labels": False,
        "ignore_parts": False,
    },
    "cars3d": {"image_size": 64},
    "celeba": {"image_size": 64, "hair_color": False},
    "clevrer": {"image_size": 64, "frames": 8, "stride": 4},
    "cmnist": {"per_digit": 500},
    "covla": {"image_size": 64, "frames": 8, "stride": 5},
    "dsprites": {"image_size": 64},
    "folder": {"image_size": 32, "resize": "crop", "part_column": "none", "check_labels": False},
    "kubric": {"image_size": 32, "frames": 8},
    "mpi3d": {"image_size": 64},
    "mpi3d-complex": {"image_size": 64},
    "objects2d": {"per_cell": 1250, "image_size": 64},
    "objects2d-free": {"per_cell": 1250},
    "shapes2d": {"per_cell": 1250, "image_size": 32},
    "shapes2d-fog": {"per_cell": 1250, "image_size": 32},
    "shapes2d-night": {"per_cell": 1250, "image_size": 32},
    "shapes2d-sand": {"per_cell": 1250, "image_size": 32},
    "shapes2d-slate": {"per_cell": 1250, "image_size": 32},
    "shapes3d": {"image_size": 64},
}


def completed(owner: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings of a section, class or dataset, with the old value of each that they lack."""
    lacking = {name: value for name, value in OLD_VALUES.get(owner, {}).items() if name not in stored}
    return {**stored, **lacking}


def with_old_values(stored: Any, key: str = "") -> Any:
    """A stored config or `{class_path, init_args}`, with each section and class in it completed."""
    if isinstance(stored, list):
        return [with_old_values(item, key) for item in stored]
    if not isinstance(stored, Mapping):
        return stored
    is_class = "class_path" in stored
    given = (stored.get("init_args") or {}) if is_class else stored
    inner = {name: with_old_values(value, f"{key}.{name}".lstrip(".")) for name, value in given.items()}
    inner = completed(stored["class_path"] if is_class else key, inner)
    if not is_class:
        return inner
    return {**stored, "init_args": inner} if inner else dict(stored)


def with_old_bounds(judges: dict[str, Any], changes: int) -> dict[str, Any]:
    """The contents of a `judge.pt`, with each bound that it predates written out so that it never acts.

    `changes` counts the changes of an image that a learned judge may be found to stand.
    """
    if geometric := judges.get("geometric"):
        unbounded = dict.fromkeys(("most_unexplained", "most_stray_area", "color_reach"), torch.inf)
        judges = judges | {"geometric": unbounded | geometric}
    if (linear := judges.get("linear")) and "presence_bias" not in linear:
        always = {
            "presence_weight": torch.zeros_like(linear["weight"][0]),
            "presence_bias": torch.tensor(torch.inf),
        }
        judges = judges | {"linear": linear | always}
    if (state := judges.get("state")) and "least_presence" not in state:
        always = {
            "presence.weight": torch.zeros(1, 128),
            "presence.bias": torch.zeros(1),
            "least_presence": torch.tensor(-torch.inf),
            "stands": torch.zeros(len(judges["learned"]["shape"]), changes, dtype=torch.bool),
        }
        judges = judges | {"state": state | always}
    return judges
