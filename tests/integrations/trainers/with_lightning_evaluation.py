"""Fits, validates, tests and predicts with Lightning, on loaders and then on stock DataLoaders."""

import json

import lightning
import torch
from torch.utils.data import DataLoader

import batchwell


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.validated = torch.nn.Parameter(torch.ones(())), []

    def predict_step(self, batch):
        images, labels = batch
        return (self.weight * images.mean((1, 2, 3)) - labels).square()

    def training_step(self, batch):
        return self.predict_step(batch).mean()

    def validation_step(self, batch):
        self.validated.append(self.training_step(batch).item())

    def test_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=len(batch[0]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def run(load):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
    trainer.fit(model := Model(), load("train"), load("test"))
    return {
        "validated": model.validated,
        "tested": trainer.test(model, load("test"), verbose=False),
        "predicted": torch.cat(trainer.predict(model, load("test"))).tolist(),
    }


client = batchwell.Client()
ours = run(lambda split: client.loader("tiny", split=split, batch_size=4, shuffle=False))
stock = run(lambda split: DataLoader(list(client.dataset("tiny", split=split)), 4))
print(json.dumps([ours, stock]))
