"""Write a labelled folder of Noto's emoji: 4 jobs, 2 genders and 3 skin tones, each moved, scaled and turned.

Usage: python benchmarks/emoji.py FONT OUT

FONT is NotoColorEmoji.ttf, which Debian's fonts-noto-color-emoji puts in /usr/share/fonts/truetype/noto.
"""

import csv
import itertools
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, features

JOBS = {
    "farmer": "\N{EAR OF RICE}",
    "mechanic": "\N{WRENCH}",
    "scientist": "\N{MICROSCOPE}",
    "student": "\N{GRADUATION CAP}",
}
GENDERS = {"man": "\N{MAN}", "woman": "\N{WOMAN}"}
TONES = {"light": "\U0001f3fb", "medium": "\U0001f3fd", "dark": "\U0001f3ff"}
PER_CELL = 150
SIDE = 64
FONT_SIZE = 109  # the only size that the font has
CANVAS = 256


def draw(font: ImageFont.FreeTypeFont, text: str) -> Image.Image:
    """The emoji, about 128 pixels high, in the middle of a white canvas."""
    canvas = Image.new("RGB", (CANVAS, CANVAS), "white")
    ImageDraw.Draw(canvas).text((CANVAS / 2, CANVAS / 2), text, font=font, anchor="mm", embedded_color=True)
    return canvas


def jitter(canvas: Image.Image, rng: random.Random) -> Image.Image:
    turned = canvas.rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR, fillcolor="white")
    half = rng.uniform(72, 88)
    x, y = (CANVAS / 2 + rng.uniform(-8, 8) for _ in range(2))
    return turned.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (x - half, y - half, x + half, y + half))


def main(font_file: str, out: str) -> None:
    if not features.check("raqm"):
        sys.exit("Pillow cannot join a person and a job into one emoji. Install FriBiDi (libfribidi0).")
    font = ImageFont.truetype(font_file, FONT_SIZE)
    rng = random.Random(0)
    Path(out).mkdir(parents=True)
    rows = [["file_name", "job", "gender", "tone"]]
    for job, gender, tone in itertools.product(JOBS, GENDERS, TONES):
        canvas = draw(font, GENDERS[gender] + TONES[tone] + "\N{ZERO WIDTH JOINER}" + JOBS[job])
        for _ in range(PER_CELL):
            name = f"{len(rows):05}.png"
            jitter(canvas, rng).save(Path(out, name))
            rows.append([name, job, gender, tone])
    with Path(out, "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
