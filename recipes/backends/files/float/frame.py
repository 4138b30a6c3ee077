"""Writes the encoded image on which a board times a model's preprocessing."""

import shutil
from pathlib import Path

import numpy as np
from passes import FRAME, FRAME_DESCRIPTION
from PIL import Image

WIDTH, HEIGHT = 1920, 1080
JPEG_QUALITY = 85


def write(first_sample: object, out: Path) -> None:
    """The dataset's first sample if that is a file, and else a frame as from a 1080p camera."""
    if isinstance(first_sample, Path):
        shutil.copyfile(first_sample, out / FRAME)
        origin = "the dataset's first image"
    else:
        like_a_photo().save(out / FRAME, "JPEG", quality=JPEG_QUALITY)
        origin = "generated"
    with Image.open(out / FRAME) as image:
        kilobytes = (out / FRAME).stat().st_size / 1000
        description = f"{image.width}x{image.height} {image.format} of {kilobytes:.1f} kB, {origin}"
    (out / FRAME_DESCRIPTION).write_text(description + "\n")


def like_a_photo() -> Image.Image:
    """Noise that is weaker the finer it is. Decoding takes longer the more detail there is, so plain noise would
    overstate its time, and a flat image understate it."""
    generator = np.random.RandomState(0)
    pixels = np.full((HEIGHT, WIDTH, 3), 128, np.float32)
    for grain, strength, channels in [(240, 0.5, 3), (60, 0.3, 3), (15, 0.2, 1), (5, 0.12, 1), (2, 0.06, 1)]:
        noise = generator.randint(0, 256, (HEIGHT // grain, WIDTH // grain, channels), np.uint8)
        layer = Image.fromarray(noise.squeeze()).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
        pixels += strength * (np.atleast_3d(np.asarray(layer, np.float32)) - 128)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
