"""Sizes well above real use. Past them, vislab refuses before it spends the memory."""

from vislab.errors import require

LIMITS = {
    "cells": 10_000_000,
    "cells to train on": 100_000,
    "captions to judge by": 100_000,
    "generated images": 10_000_000,
    "samples": 100_000_000,
    "numbers in one tensor of samples": 2**34,
    "images in a batch": 65_536,
    "tokens of an image or clip": 65_536,
    "weights": 100_000_000_000,
    "sampling steps": 100_000,
    "runs": 100_000,
    "bytes of a JSON file": 2**30,
    "bytes of a YAML file": 2**22,
    "values in a YAML file": 1_000_000,
    "levels of nesting": 64,
}


def check_limit(what: str, count: int, owner: object) -> None:
    require(count <= LIMITS[what], f"{owner} is past the limit of {LIMITS[what]:,} {what}, with {count:,}.")
