"""Hugging Face's Trainer on a small ViT, with evaluation and a resume from a checkpoint."""

import torch
import transformers
from torch.utils.data import default_collate

from tests.integrations.trainers.both_ways import FOLDER, both_ways


def collator(items):
    return dict(zip(["pixel_values", "labels"], default_collate(items), strict=True))


def train(way, resume):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=6, patch_size=3, num_labels=10, **sizes)
    out = FOLDER / type(way).__name__
    trainer = transformers.Trainer(
        transformers.ViTForImageClassification(config),
        transformers.TrainingArguments(
            out,
            use_cpu=True,
            ddp_backend="gloo",
            num_train_epochs=2,
            logging_steps=1,
            save_steps=5,
            report_to=[],
            disable_tqdm=True,
        ),
        data_collator=collator,
        train_dataset=way.dataset("train"),
    )
    trainer.train(resume and str(out / "checkpoint-5"))
    steps = [each for each in trainer.state.log_history if "loss" in each]
    return {"steps": steps, "labels": trainer.predict(way.dataset("test")).label_ids.tolist()}


@both_ways
def trainer(way):
    return {"whole": train(way, None), "resumed": train(way, True)}
