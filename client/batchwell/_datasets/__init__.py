"""Makes a dataset of the class that its framework checks for."""

from batchwell._planning.planner import Planner
from batchwell._planning.views import Views
from batchwell.dataset import Dataset


def new_dataset(planner: Planner, views: Views, **options: bool) -> Dataset:
    if views.each[0].destination.framework == "numpy":
        return Dataset(planner, views, **options)
    from batchwell._datasets import with_torch

    return with_torch.Dataset(planner, views, **options)
