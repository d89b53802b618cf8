"""Lightning trains on an endless loader, and resumes. Prints what it saw, or the refusal."""

import json

import lightning
import torch

import batchwell


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.indices = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.indices += batch.indices.tolist()
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(checkpoint=None, **limit):
    loader = batchwell.Client().loader("tiny", batch_size=1, shuffle=False, endless=True)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        ".", "{step}", every_n_train_steps=3, save_top_k=-1
    )
    trainer = lightning.Trainer(
        max_steps=5, accelerator="cpu", logger=False, callbacks=saver, **limit
    )
    try:
        trainer.fit(model := Model(), loader, ckpt_path=checkpoint)
    except batchwell.InvalidInput as error:
        return str(error)
    return model.indices


runs = [fit(limit_train_batches=5), fit("step=3.ckpt", limit_train_batches=5), fit()]
print("\n" + json.dumps(runs))
