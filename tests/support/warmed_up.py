"""Importing this loads what every service loads. See `warm.py`."""

import importlib

import torch

from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.devices import choose_backend
from batchwell_service.sources.shapes import generate_shapes

torch.set_num_threads(1)
for module in ("commands", "server", "sources.importer"):
    importlib.import_module(f"batchwell_service.{module}")
choose_backend("cpu", ByteCache(0), None)
generate_shapes()
