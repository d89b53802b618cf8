"""Lightning cycles a short loader beside a long one. Prints how many of its batches differ."""

import json

import lightning
import torch

import batchwell


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batches):
        self.seen.append(batches["short"].images.sum().item())
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(**options):
    client = batchwell.Client()
    short = client.loader("tiny", dequantize="uniform", batch_size=12, **options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=3, limit_train_batches=8, accelerator="cpu", **quiet)
    try:
        trainer.fit(model := Model(), {"short": short, "long": client.loader("tiny", batch_size=3)})
    except batchwell.InvalidInput as error:
        return len(model.seen), str(error)
    return len(model.seen), len(set(model.seen))


print(json.dumps([fit(), fit(endless=True), fit(advance=False)]))
