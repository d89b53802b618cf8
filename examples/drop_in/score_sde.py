"""Replaces the data module of score-SDE trainers. Set BATCHWELL_URL.

The loaders only resize and flip, because the script calls `preprocess` on each batch itself.
Images of mixed sizes are also cropped to a square.
"""

import batchwell


def _has_mixed_sizes(dataset):
    return dataset["state"] == "ready" and dataset["image_shape"] is None


def get_dataset(args):
    client, name = batchwell.Client(), args.dataset.lower()
    options = {"batch_size": args.batch_size, "size": args.img_size, "flip": args.horizontal_flip}
    if any(each["name"] == name and _has_mixed_sizes(each) for each in client.datasets()):
        options |= {"size": None, "ops": f"Resize({args.img_size}), CenterCrop({args.img_size})"}
    return client.loader(name, **options), client.loader(name, split="test", **options)


class data_processor:
    def __init__(self, args, device):
        fields = {
            "dequantize": "uniform" if args.uniform_dequantize else "none",
            "gaussian": 0.01 if args.gaussian_dequantize else 0,
        }
        if args.data_centered:
            fields["low"] = -1
        elif args.logit_transform:
            fields["logit"] = 0.95
        with batchwell.Client() as client:
            self.processor = client.processor(args.dataset.lower(), recipe="standard", **fields)
        self.device, self.clamp = device, args.clamp

    def preprocess(self, x):
        return self.processor.preprocess(x.to(self.device))[0]

    def postprocess(self, x):
        return self.processor.postprocess(x, clamp=self.clamp)
