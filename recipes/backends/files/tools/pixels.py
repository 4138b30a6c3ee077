"""Brings an image to a model's input. Scored samples and timed preprocessing both go through this."""

from __future__ import annotations

from typing import Any

import numpy as np
from interchange import Array, Input
from PIL import Image

LETTERBOX_GREY = 114
# `Image.Resampling.BILINEAR`, a name that the Pillow of Ubuntu 22.04 and older boards lacks.
BILINEAR = 2


def resized(image: Image.Image, model: Input) -> tuple[Array, dict[str, Any]]:
    """The sample, without a batch, and where the image went: a pixel at `p` is now at `p * scale + offset`."""
    mode = "L" if model.channels == 1 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    height, width = model.size
    ratios = (width / image.width, height / image.height)
    ratio = {"crop": max(ratios) / model.crop, "letterbox": min(ratios)}.get(model.resize)
    size = (max(1, round(image.width * ratio)), max(1, round(image.height * ratio))) if ratio else (width, height)
    offset = ((width - size[0]) // 2, (height - size[1]) // 2)
    canvas = Image.new(mode, (width, height), (LETTERBOX_GREY,) * model.channels)
    canvas.paste(image.resize(size, BILINEAR), offset)
    pixels = np.asarray(canvas).reshape(height, width, -1)[..., :: -1 if model.color == "bgr" else 1]
    scale = [size[0] / image.width, size[1] / image.height]
    placed = {"width": image.width, "height": image.height, "scale": scale, "offset": offset}
    return np.moveaxis(pixels, -1, model.channel_axis - 1), placed
