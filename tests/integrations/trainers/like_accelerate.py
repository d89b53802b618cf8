"""Accelerate's usual loop, with a schedule, accumulation, metrics, and a resume by skipping."""

import torch
from accelerate import Accelerator

from tests.integrations.trainers.both_ways import network, three_ways


@three_ways
def accelerate(way):
    accelerator, model, seen = Accelerator(cpu=True, gradient_accumulation_steps=2), network(), {}
    train = way.dataloader("train", batch_size=8, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 16)
    model, optimizer, train, test, schedule = accelerator.prepare(
        model, optimizer, train, way.dataloader("test", batch_size=8), schedule
    )
    for _ in range(2):
        for images, labels in train:
            with accelerator.accumulate(model):
                accelerator.backward(
                    loss := torch.nn.functional.cross_entropy(model(images), labels)
                )
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            seen.setdefault("losses", []).append(loss.item())
            if accelerator.sync_gradients:
                seen.setdefault("rates", []).append(schedule.get_last_lr()[0])
    seen["gathered"] = torch.cat([accelerator.gather_for_metrics(y) for _, y in test]).tolist()
    seen["resumed"] = [labels.tolist() for _, labels in accelerator.skip_first_batches(train, 3)]
    return seen


torch.distributed.destroy_process_group()
