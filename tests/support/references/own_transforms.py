"""Transforms with the structure of DINO's and FixMatch's: classes over PIL and `random`."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from torchvision import transforms as T


class Blur:
    def __init__(self, p):
        self.p = p

    def __call__(self, image):
        if random.random() > self.p:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class Solarize:
    def __init__(self, p):
        self.p = p

    def __call__(self, image):
        return ImageOps.solarize(image) if random.random() < self.p else image


class MultiCrop:
    """DINO's: a list of two large crops and several small ones."""

    def __init__(self, large=8, small=4, small_crops=3):
        colour = T.Compose(
            [
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
                T.RandomGrayscale(0.2),
            ]
        )
        values = T.Compose([T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.23, 0.22, 0.22))])

        def crop(side, scale, *steps):
            first = T.RandomResizedCrop(side, scale, interpolation=Image.BICUBIC)
            return T.Compose([first, colour, *steps, values])

        self.first = crop(large, (0.4, 1), Blur(1.0))
        self.second = crop(large, (0.4, 1), Blur(0.1), Solarize(0.2))
        self.small, self.small_crops = crop(small, (0.05, 0.4), Blur(0.5)), small_crops

    def __call__(self, image):
        crops = [self.first(image), self.second(image)]
        return crops + [self.small(image) for _ in range(self.small_crops)]


def rotate(image, strength):
    return image.rotate(30 * strength * (-1 if random.random() < 0.5 else 1))


def shear(image, strength):
    return image.transform(image.size, Image.AFFINE, (1, 0.3 * strength, 0, 0, 1, 0))


def contrast(image, strength):
    return ImageEnhance.Contrast(image).enhance(0.05 + 0.9 * strength)


def posterize(image, strength):
    return ImageOps.posterize(image, 4 + int(4 * strength))


class StrongAugment:
    def __init__(self, n, m):
        self.n, self.m, self.pool = n, m, [rotate, shear, contrast, posterize]

    def __call__(self, image):
        for operation in random.choices(self.pool, k=self.n):
            strength = np.random.randint(1, self.m) / 10
            if random.random() < 0.5:
                image = operation(image, strength)
        x, y = (int(np.random.uniform(0, side)) for side in image.size)
        ImageDraw.Draw(image := image.copy()).rectangle((x - 1, y - 1, x + 1, y + 1), (127,) * 3)
        return image


class WeakAndStrong:
    """FixMatch's: a pair of views."""

    def __init__(self, side=8):
        shifts = [T.RandomHorizontalFlip(), T.RandomCrop(side, 1, padding_mode="reflect")]
        self.weak, self.strong = T.Compose(shifts), T.Compose([*shifts, StrongAugment(2, 10)])
        self.values = T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25)])

    def __call__(self, image):
        return self.values(self.weak(image)), self.values(self.strong(image))
