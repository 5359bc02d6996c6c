"""Finding the objects of a scene: each connected patch of ink on white is one."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

WITHIN_AN_IMAGE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])


class Blots(NamedTuple):
    taken: Tensor
    """(n, most): marks as many slots as the image has blots. The other fields follow these marks."""
    centres: Tensor
    """(blots, 2): the pixel corner (x, y) that is nearest to the centre of mass."""
    tiles: Tensor
    """(blots, 3, tile, tile): each blot alone, about that corner. It is blank if the blot is too large."""


def find_blots(images: Tensor, least_ink: float, tile: int, most: int, least_area: int = 1) -> Blots:
    """The first `most` blots of each image that have at least `least_area` pixels."""
    ink = (1 - images).amax(1).numpy()
    labels, _ = ndimage.label(ink > least_ink, WITHIN_AN_IMAGE)
    areas, boxes = np.bincount(labels.ravel()), ndimage.find_objects(labels)
    counts = np.zeros(len(images), dtype=np.int64)
    found = []
    for label, (of_image, *box) in enumerate(boxes, 1):
        image = of_image.start
        if areas[label] >= least_area and counts[image] < most:
            counts[image] += 1
            y, x = ndimage.center_of_mass(ink[image] * (labels[image] == label))
            is_small = all(side.stop - side.start <= tile for side in box)
            found.append((image, label, round(x + 0.5), round(y + 0.5), is_small))
    owners, own_labels, left, top, fits = torch.tensor(found, dtype=torch.int64).view(-1, 5, 1, 1).unbind(1)

    # Cut out a window that is one pixel wider than the tile, and blank all but the blot and its soft edge.
    padding = [tile // 2 + 1] * 4
    window = (owners, top + torch.arange(tile + 2)[:, None], left + torch.arange(tile + 2))
    own = F.pad(torch.from_numpy(labels), padding)[window] == own_labels
    shown = own.unfold(1, 3, 1).any(-1).unfold(2, 3, 1).any(-1) & fits.bool()
    pixels = F.pad(images, padding, value=1).movedim(1, 3)[window].movedim(3, 1)[..., 1:-1, 1:-1]
    taken = torch.arange(most) < torch.from_numpy(counts)[:, None]
    return Blots(taken, torch.cat([left, top], dim=1)[..., 0], pixels.where(shown[:, None], 1).contiguous())
