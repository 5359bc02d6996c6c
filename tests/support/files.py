"""Small files in the forms in which users have Shapes3D, CelebA and encoders. Each image shows its own id."""

import io
import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from safetensors.torch import save_file

from vislab.splits.builtin.shapes3d import COLUMNS

ATTRIBUTES = ["5_o_Clock_Shadow", "Black_Hair", "Blond_Hair", "Eyeglasses", "Male", "Smiling"]
FACES = 120


def painted(number, height, width):
    """Ten upright stripes across the image, for the bits of the number."""
    bits = number >> (np.arange(width) * 10 // width) & 1
    return np.broadcast_to((255 * bits).astype(np.uint8)[:, None], (height, width, 3))


def painted_number(image):
    side = image.shape[-1]
    return sum(int(image[0, side // 2, int((bit + 0.5) * side / 10)] > 0.5) << bit for bit in range(10))


def scene_codes(copies=2):
    """Every object in a few rooms."""
    hue, scale, shape, floor = np.indices((10, 8, 4, copies)).reshape(4, -1)
    return np.stack([floor, hue * 0, hue, scale, shape, (hue + scale) % 15], axis=1)


def write_h5(path, codes=None, labels="f8", chunks=(150, 4, 4, 1), side=20):
    codes = scene_codes() if codes is None else codes
    with h5py.File(path, "w") as file:
        values = [column[code] for column, code in zip(COLUMNS.values(), codes.T, strict=True)]
        file["labels"] = np.stack(values, axis=1).astype(labels)
        images = np.stack([painted(row, side, side) for row in range(len(codes))])
        file.create_dataset("images", data=images, chunks=chunks, compression=chunks and "gzip")
    return path


def faces():
    """Attributes as 1 and -1, by file name. Every fifth face is neither black-haired nor blond."""
    row = np.arange(FACES)
    blond, other = row // 2 % 2 == 1, row % 5 == 4
    truth = [row % 7 == 0, ~blond & ~other | (row == 2), blond & ~other, row % 3 == 0, row % 2, row // 4 % 2]
    names = [f"{number:06d}.jpg" for number in row + 1]
    return pd.DataFrame(np.where(truth, 1, -1).T, names, ATTRIBUTES)


def parts():
    return pd.Series(np.searchsorted([72, 80], np.arange(FACES), "right"), faces().index)


def jpeg(name):
    buffer = io.BytesIO()
    Image.fromarray(painted(int(name[:-4]), 218, 178)).save(buffer, "jpeg")
    return buffer.getvalue()


def write_images(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_bytes(jpeg(name))


def write_attributes(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [name + "".join(f"{value:3}" for value in row) for name, *row in table.itertuples()]
    path.write_bytes("\r\n".join([str(len(rows)), " ".join(table.columns) + " ", *rows, ""]).encode())


def official(root):
    write_attributes(root / "Anno" / "list_attr_celeba.txt", faces())
    (root / "Eval").mkdir()
    parts().to_csv(root / "Eval" / "list_eval_partition.txt", sep=" ", header=False)
    (root / "Img").mkdir()
    with zipfile.ZipFile(root / "Img" / "img_align_celeba.zip", "w") as archive:
        for name in faces().index:
            archive.writestr(f"img_align_celeba/{name}", jpeg(name))


def torchvision(root):
    write_attributes(root / "celeba" / "list_attr_celeba.txt", faces())
    parts().to_csv(root / "celeba" / "list_eval_partition.txt", sep=" ", header=False)
    write_images(root / "celeba" / "img_align_celeba", faces().index)


def kaggle(root):
    write_images(root / "img_align_celeba" / "img_align_celeba", faces().index)
    faces().to_csv(root / "list_attr_celeba.csv", index_label="image_id")
    parts().to_csv(root / "list_eval_partition.csv", index_label="image_id", header=["partition"])


def pandas_export(root):
    """Shuffled rows of 0 and 1, under an empty first header cell."""
    write_images(root / "faces", faces().index)
    faces().clip(lower=0).sample(frac=1, random_state=0).to_csv(root / "attributes.csv")
    parts().to_csv(root / "list_eval_partition.csv", header=["partition"])


def parquet(root, named=True):
    (root / "data").mkdir(parents=True)
    for code, part in enumerate(["train", "valid", "test"]):
        rows = faces()[parts() == code]
        for shard, half in enumerate([rows[: len(rows) // 2], rows[len(rows) // 2 :]]):
            images = [{"bytes": jpeg(name), "path": name if named else None} for name in half.index]
            columns = {"image": images, "celeb_id": range(len(half)), **(half > 0).to_dict("list")}
            pq.write_table(pa.table(columns), root / "data" / f"{part}-{shard:05d}-of-00002.parquet")


def hq(root, first_row=0, first_image=0):
    table = faces().set_axis([f"{first_row + row}.jpg" for row in range(FACES)])
    write_attributes(root / "CelebAMask-HQ-attribute-anno.txt", table)
    (root / "CelebA-HQ-img").mkdir()
    for row, name in enumerate(faces().index):
        (root / "CelebA-HQ-img" / f"{first_image + row}.jpg").write_bytes(jpeg(name))


LAYOUTS = [official, torchvision, kaggle, pandas_export, parquet]


def write_timm(folder, architecture="test_resnet"):
    """An untrained network, in the files in which the hub keeps one."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model(architecture)
    folder.mkdir()
    config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model.eval()


class Trap:
    """Unpickling it leaves a file."""

    def __init__(self, trace):
        self.trace = trace

    def __reduce__(self):
        return self.trace.touch, ()
