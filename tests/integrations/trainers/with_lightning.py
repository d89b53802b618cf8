"""Trains with Lightning, then resumes from every checkpoint. Notes the batches of each run."""

import json
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import batchwell


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        images, _ = batch
        self.seen.append([self.current_epoch, batch.indices.tolist(), images.sum().item()])
        self.log("loss", loss := (self.weight * images).square().mean(), on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(callbacks=(), checkpoint=None):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=list(callbacks), **quiet)
    loader = batchwell.Client().loader("tiny", recipe="realnvp", batch_size=5)
    trainer.fit(model := Model(), loader, ckpt_path=checkpoint)
    return {"seen": model.seen, "weight": model.weight.item()}


every_step = ModelCheckpoint("saved", "mid-{step}", save_top_k=-1, every_n_train_steps=1)
every_epoch = ModelCheckpoint("saved", "end-{step}", save_top_k=-1, every_n_epochs=1)
runs = {"whole=0": fit([every_step, every_epoch])}
runs |= {path.stem: fit(checkpoint=path) for path in Path("saved").iterdir()}
Path("runs.json").write_text(json.dumps(runs))
