"""Lightning's Trainer under ddp, with overfit_batches, and Fabric."""

import lightning
import torch
from torch.nn.functional import cross_entropy

from tests.integrations.trainers.both_ways import Ours, both_ways, network, report


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.losses = network(), []

    def training_step(self, batch):
        loss = cross_entropy(self.network(batch[0]), batch[1])
        self.losses.append([loss.item(), self.lr_schedulers().get_last_lr()[0]])
        return loss

    def validation_step(self, batch):
        count = batch.mask.sum() if hasattr(batch, "mask") else len(batch[1])
        self.log("count", float(count), reduce_fx="sum", sync_dist=True, batch_size=1)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def fit(train, test, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(
        max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", **quiet, **options
    )
    trainer.fit(model := Model(), train, test)
    return {"losses": model.losses, "count": trainer.callback_metrics["count"].item()}


def dataloaders(way):
    return way.dataloader("train", batch_size=8, shuffle=True), way.dataloader("test", batch_size=8)


@both_ways
def ddp(way):
    return fit(*dataloaders(way))


@both_ways
def overfit(way):
    return fit(*dataloaders(way), overfit_batches=2)


@both_ways
def fabric(way):
    fabric, model, losses = lightning.Fabric(accelerator="cpu", devices=2), network(), []
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    train = fabric.setup_dataloaders(dataloaders(way)[0])
    for images, labels in [*train, *train]:
        optimizer.zero_grad()
        fabric.backward(loss := cross_entropy(model(images), labels))
        optimizer.step()
        losses.append(loss.item())
    return losses


load = Ours().loader
report("loaders", fit(load("train", batch_size=8), load("test", batch_size=8, distributed=True)))
