"""Importing this loads what services and trainers load. See `warm.py`."""

import gc
import importlib

import torch

from batchwell_service.catalogue.drawn_shapes import generate_shapes
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.devices import choose_backend

gc.set_threshold(50_000)  # imports make many objects, and few of them are garbage
torch.set_num_threads(1)
importlib.import_module("torchvision")
for module in ("cli.commands", "server.serving", "ingest.importer"):
    importlib.import_module(f"batchwell_service.{module}")
choose_backend("cpu", ByteCache(0), None)
generate_shapes()
gc.freeze()  # a fork's first collection would otherwise copy every page
