"""crops.py PHOTOS OUT: cuts two sets of views from the photographs. No photograph is in both."""

import random
import sys
from pathlib import Path

from PIL import Image

SETS = {
    "calibration": ["astronaut.png", "hubble_deep_field.jpg", "retina.jpg"],
    "held-out": ["chelsea.png", "coffee.png", "rocket.jpg"],
}
VIEWS_OF_EACH = 8


def main() -> None:
    generator = random.Random(0)
    for name, photos in SETS.items():
        folder = Path(sys.argv[2], name)
        folder.mkdir()
        for photo in photos:
            image = Image.open(Path(sys.argv[1], photo)).convert("RGB")
            for view in range(VIEWS_OF_EACH):
                side = min(image.size) * (0.7 + 0.3 * generator.random())
                left, top = ((length - side) * generator.random() for length in image.size)
                cut = image.resize((256, 256), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
                cut.save(folder / f"{view}-{Path(photo).stem}.ppm")


if __name__ == "__main__":
    main()
