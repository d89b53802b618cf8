"""Pillows before 13 always resize across first. This gives them the order that batchwell pins."""

import PIL
from PIL import Image


def resize_as_pillow_13_does():
    if int(PIL.__version__.split(".")[0]) >= 13:
        return
    resize = Image.Image.resize

    def in_order(image, size, resample=None, box=None, reducing_gap=None):
        (width, height), (new_width, new_height) = image.size, size
        if box is None and height - new_height > max(2 * (width - new_width), 0):
            image = resize(image, (width, new_height), resample)
        return resize(image, size, resample, box, reducing_gap)

    Image.Image.resize = in_order
