"""Lightning's Trainer under ddp, with overfit_batches, and Fabric."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy

from tests.integrations.trainers.both_ways import FOLDER, OneLine, Ours, network, report, three_ways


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


SETTINGS = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "logger": False}
SETTINGS |= {"enable_progress_bar": False, "enable_checkpointing": False}


def fit(train, test, **options):
    trainer = lightning.Trainer(max_epochs=2, **SETTINGS, **options)
    trainer.fit(model := Model(), train, test)
    return {"losses": model.losses, "count": trainer.callback_metrics["count"].item()}


def dataloaders(way):
    return way.dataloader("train", batch_size=8, shuffle=True), way.dataloader("test", batch_size=8)


@three_ways
def ddp(way):
    return fit(*dataloaders(way))


@three_ways
def overfit(way):
    return fit(*dataloaders(way), overfit_batches=2)


@three_ways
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


@three_ways
def from_a_hook(way):
    class WithData(Model):
        def train_dataloader(self):
            return dataloaders(way)[0]

    trainer = lightning.Trainer(max_epochs=2, **SETTINGS)
    trainer.fit(model := WithData())
    return model.losses


def resumed(steps, make, **options):
    """Return the losses of a whole run, and of runs that go on from its checkpoints."""

    def run(checkpoint=None, workers=0, callbacks=()):
        torch.manual_seed(0)
        saving = {**SETTINGS, "enable_checkpointing": bool(callbacks), "callbacks": list(callbacks)}
        trainer = lightning.Trainer(max_epochs=2, **saving, **options)
        trainer.fit(model := Model(), make(workers), ckpt_path=checkpoint)
        return model.losses

    keeping = {"dirpath": FOLDER / str(steps), "save_top_k": -1}
    each_step = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keeping)
    whole = run(callbacks=[each_step, ModelCheckpoint(filename="{epoch}", **keeping)])
    # With workers, Lightning starts the sampler of a new epoch before it calls set_epoch.
    cases = ("epoch=0", 0), (f"step={steps}", 0), (f"step={steps + 2}", 1)
    return [whole, *(run(FOLDER / f"{steps}/{name}.ckpt", workers) for name, workers in cases)]


def one_line(workers):
    return OneLine().dataloader("train", batch_size=8, shuffle=True, num_workers=workers)


cases = resumed(7, one_line), resumed(4, one_line, limit_train_batches=4)
report("resumed", [*cases, resumed(13, lambda _: Ours().loader("train", batch_size=4))])

load = Ours().loader
report("loaders", fit(load("train", batch_size=8), load("test", batch_size=8, distributed=True)))
