"""Redraws operations.png: each operation's example, on the first images of `shapes`."""

import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import batchwell
from batchwell_service import embedded
from batchwell_service.engine.ops.registry import OPERATIONS, example

COLUMNS, CELL_WIDTH, CELL_HEIGHT, CAPTION_HEIGHT = 2, 560, 116, 20
IMAGES, ZOOM = 6, 2


def main() -> None:
    lists = [None, *map(example, OPERATIONS)]
    rows = -(-len(lists) // COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * CELL_WIDTH, rows * CELL_HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    with tempfile.TemporaryDirectory() as home, embedded(home) as url:
        client = batchwell.Client(url)
        for place, ops in enumerate(lists):
            left, top = place // rows * CELL_WIDTH + 8, place % rows * CELL_HEIGHT
            pen.text((left, top + 4), ops or "As stored", "black", font)
            loader = client.loader(
                "shapes", recipe="raw", ops=ops, limit=IMAGES, shuffle=False, seed=1
            )
            for levels in next(iter(loader)).images:
                image = Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy())
                image = image.resize(
                    (ZOOM * image.width, ZOOM * image.height), Image.Resampling.NEAREST
                )
                sheet.paste(image, (left, top + CAPTION_HEIGHT + 2))
                left += image.width + 3
    sheet.save(Path(__file__).with_name("operations.png"), optimize=True)


if __name__ == "__main__":
    main()
