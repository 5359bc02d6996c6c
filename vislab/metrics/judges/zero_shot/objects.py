"""A judge for counting and binding: a detector finds the objects, and each is then read on its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_area, box_convert, nms

from vislab.datasets.images import to_pil
from vislab.errors import VislabError, listing, require
from vislab.io.digests import fingerprint
from vislab.metrics.judges.base import Reading
from vislab.metrics.judges.zero_shot.judge import Choices, ZeroShotJudge
from vislab.metrics.judges.zero_shot.networks import load_box_finder, load_matcher, revision_of
from vislab.splits import FactorSpace
from vislab.splits.templates import Slot, Templates

DEFAULT_DETECTOR = "google/owlvit-base-patch32"
LEAST_SCORE = 0.15  # of a box, as a share of the best box's
SAME_OBJECT = 0.5  # two boxes of a higher intersection over union show one object
INSIDE = 0.8  # a box lies in another if this share of its area does
MOST_OBJECTS = 32
SURROUND = 0.15  # of a box's sides, which a crop adds all round
NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: number for number, word in enumerate(NUMBER_WORDS.split(), 1)}
NUMBERS |= {str(number): number for number in range(1, MOST_OBJECTS)}
AND = re.compile(r" and (?![^{]*\})")  # outside a slot


def _is_count(slot: Slot, space: FactorSpace) -> bool:
    return any(
        word.isdecimal() or word.lower() in NUMBERS for word in (*slot.words, *space.factors[slot.factor])
    )


def _number(word: str) -> int:
    number = (NUMBERS | {"a": 1, "an": 1}).get(word.lower())
    if number is None:
        raise VislabError(
            f"With a detector, the words for a count are numbers from 1 to {MOST_OBJECTS - 1}, not {word!r}."
        )
    return number


def swappable(space: FactorSpace, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The pairs of these factors that share several values, as two objects' colours do."""
    for first, second in combinations(names, 2):
        if len(set(space.factors[first]) & set(space.factors[second]) - {"yes", "no"}) > 1:
            yield first, second


class Phrase:
    """The part of a template that describes one kind of object, such as "{count} {color} cubes"."""

    def __init__(self, text: str, space: FactorSpace) -> None:
        names = [name for name in space.names if f"{{{name}}}" in text or f"{{{name}:" in text]
        require(names, f'With a detector, each part between two "and" names a factor, but {text!r} has none.')
        self.template = Templates(text, FactorSpace({name: space.factors[name] for name in names}))

        slots = [piece for piece in self.template.pieces[0] if isinstance(piece, Slot)]
        counts = [slot for slot in slots if _is_count(slot, space)]
        require(len(counts) < 2, f'{text!r} has two numbers. Put "and" between two kinds of object.')
        self.count_factor = counts[0].factor if counts else None
        self.numbers = [_number(word) for slot in counts for word in slot.words]
        self.attributes = [name for name in names if name != self.count_factor]
        for pair in swappable(space, self.attributes):
            raise VislabError(
                f'{listing(pair)} share values, and {text!r} is read as one object. Join objects by "and".'
            )

    def captions(self) -> list[str]:
        """Of every such object, without the number."""
        values = product(*(self.template.space.factors[name] for name in self.attributes))
        return [self.template.fill_partly(dict(zip(self.attributes, cell, strict=True))) for cell in values]

    def queries(self) -> list[str]:
        """What the detector is asked for. For a plural it would box the whole group."""
        if self.count_factor is None:
            return self.captions()
        endings = product(self.captions(), ("s", "es"))  # cubes, boxes
        singulars = [caption.removesuffix(end) for caption, end in endings if caption.endswith(end)]
        return [text if re.match("(?i)an? ", text) else f"a {text}" for text in singulars or self.captions()]

    def values(self, objects: Tensor) -> dict[str, int]:
        """By factor, from the attributes (objects, attributes) of its objects, the surest first."""
        if not len(objects):
            return {}
        if self.count_factor is None:
            return dict(zip(self.attributes, objects[0].tolist(), strict=True))
        shared = objects[0].where((objects == objects[0]).all(0), -1)  # "three red cubes" are all red
        count = self.numbers.index(len(objects)) if len(objects) in self.numbers else -1
        return dict(zip(self.attributes, shared.tolist(), strict=True)) | {self.count_factor: count}


def single_objects(boxes: Tensor, scores: Tensor) -> Tensor:
    """Of a detector's boxes (n, 4) by their corners, one for each object, the surest first."""
    kept = nms(boxes, scores, SAME_OBJECT)[:MOST_OBJECTS]
    boxes = boxes[kept[scores[kept] >= LEAST_SCORE * scores.max()]]

    starts, ends = boxes[:, None, :2].maximum(boxes[:, :2]), boxes[:, None, 2:].minimum(boxes[:, 2:])
    overlap = (ends - starts).clamp_min(0).prod(2)
    lies_in = (overlap > INSIDE * box_area(boxes)[:, None]).fill_diagonal_(False)  # row in column
    is_group = lies_in.sum(0) > 1
    is_part = (lies_in & ~is_group).any(1)
    return boxes[~is_group & ~is_part]


def crop(image: Image.Image, box: Tensor) -> Image.Image:
    """The box's corners are in shares of the image's sides."""
    surround, sides = SURROUND * (box[2:] - box[:2]), torch.tensor(image.size)
    start = ((box[:2] - surround) * sides).floor().clamp(torch.zeros(2), sides - 1)
    end = ((box[2:] + surround) * sides).ceil().clamp(start + 1, sides)
    (left, top), (right, bottom) = start.tolist(), end.tolist()
    return image.crop((left, top, right, bottom))


@dataclass
class ObjectJudge(ZeroShotJudge):
    """Its template lists the objects with "and" between them. A factor of numbers counts its objects."""

    detector: str
    """As `NAME@REVISION`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.templates) == 1, "With a detector, the judge takes one template.")
        self.phrases = [Phrase(text, self.wording.space) for text in AND.split(self.templates[0])]
        for first, second in combinations(self.phrases, 2):
            shared = [name for name in first.template.space.names if name in second.template.space.names]
            require(not shared, f"With a detector, a factor describes one object, but {listing(shared)} two.")
            for pair in product(first.captions(), second.captions()):
                short, long = sorted(pair, key=len)
                require(
                    not f" {long}".endswith(f" {short}"),
                    f"Two objects of the template may both be {short!r}, so the judge could not tell which "
                    "is which. Give them different nouns.",
                )

    @cached_property
    def choices_by_phrase(self) -> list[Choices]:
        matcher = load_matcher(self.model)
        return [Choices(matcher, phrase.template, phrase.attributes) for phrase in self.phrases]

    @cached_property
    def queries(self) -> Tensor:
        texts = [text for phrase in self.phrases for text in phrase.queries()]
        return load_box_finder(self.detector).embed_texts(texts)

    def read(self, images: Tensor) -> Reading:
        found = [self._read_one(to_pil(image)) for image in images]
        classes = torch.tensor([[values.get(name, -1) for name in self.factors] for values in found])
        return Reading(classes, (classes >= 0).all(1))

    def _read_one(self, image: Image.Image) -> dict[str, int]:
        boxes, scores = load_box_finder(self.detector).propose(image, self.queries)
        boxes = single_objects(box_convert(boxes, "cxcywh", "xyxy"), scores)
        if not len(boxes):
            return {}
        embeddings = load_matcher(self.model).embed_images([crop(image, box) for box in boxes])

        # Each object belongs to the phrase that matches it best, if any does.
        attributes, matches = zip(*(own.read(embeddings) for own in self.choices_by_phrase), strict=True)
        best, owner = torch.stack(matches).max(0)
        values: dict[str, int] = {}
        for number, phrase in enumerate(self.phrases):
            values |= phrase.values(attributes[number][(owner == number) & best.isfinite()])
        return values

    @property
    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint, revision_of(self.detector), LEAST_SCORE)
