"""Score with DINOv2 from Hugging Face: a test set, and its blurred copy, against the train set.

python examples/dinov2.py cifar10 --count 1000 --side 112
"""

import argparse

import torch_fidelity
from torchvision.transforms import functional as F
from transformers import AutoModel

import batchwell


class DinoV2(torch_fidelity.FeatureExtractorBase):
    """The class token of facebook/dinov2-small."""

    def __init__(self, name, features_list, side=224, **_):
        super().__init__(name, features_list)
        self.model, self.side = AutoModel.from_pretrained("facebook/dinov2-small"), side

    @staticmethod
    def get_provided_features_list():
        return ("class-token",)

    @staticmethod
    def get_default_feature_layer_for_metric(metric):
        return "class-token"

    def forward(self, levels):
        images = F.resize(levels / 255, [self.side] * 2, F.InterpolationMode.BICUBIC)
        images = F.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        return (self.model(images).pooler_output,)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="shapes")
    parser.add_argument("--count", type=int, help="use only this many images of each split")
    parser.add_argument("--side", type=int, default=224, help="what DINOv2 is given")
    args = parser.parse_args()

    torch_fidelity.register_feature_extractor("dinov2-small", DinoV2)
    client = batchwell.Client()
    train = client.loader(args.dataset, limit=args.count)
    for name, ops in (("test", None), ("blurred test", "GaussianBlur(5, 1)")):
        samples = client.loader(args.dataset, split="test", limit=args.count, ops=ops)
        print(name, train.score(samples, feature_extractor="dinov2-small", side=args.side))


if __name__ == "__main__":
    main()
