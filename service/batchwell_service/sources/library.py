"""Every dataset that can be asked for by name: the store's, the catalogue's, and `shapes`."""

from batchwell.errors import DatasetUnavailable, FingerprintMismatch, NotFound
from batchwell.plan import DatasetInfo
from batchwell_service.sources.catalogue import CATALOGUE, canonical
from batchwell_service.sources.shapes import draw_shapes
from batchwell_service.store.dataset import Dataset
from batchwell_service.store.store import Store


class Library:
    def __init__(self, store: Store) -> None:
        self.store = store

    def names(self) -> list[str]:
        return sorted({*self.store.names(), *CATALOGUE, "shapes"})

    def info(self, name: str) -> DatasetInfo:
        name = canonical(name)
        try:
            dataset = self._at_hand(name)
        except DatasetUnavailable as error:
            return DatasetInfo(name=name, state="failed", detail=str(error))
        if dataset:
            return dataset.info()
        self._check_known(name)
        return DatasetInfo(name=name, state="absent")

    def get(self, name: str, fingerprint: str | None = None) -> Dataset:
        """Return a dataset's current version, or the one with this fingerprint."""
        name = canonical(name)
        if dataset := self._at_hand(name, fingerprint):
            return dataset
        if fingerprint:
            raise FingerprintMismatch(
                f"fingerprint={fingerprint}: this replica has no such version of {name!r:.80}; "
                "import the same data here, or leave the fingerprint out"
            )
        self._check_known(name)
        raise DatasetUnavailable(f"{name} is not in the store: run `batchwell import {name} PATH`")

    def _at_hand(self, name: str, fingerprint: str | None = None) -> Dataset | None:
        dataset = self.store.open(name, fingerprint)
        if dataset is None and name == "shapes":
            drawn = draw_shapes()
            return drawn if fingerprint in (None, drawn.manifest.fingerprint) else None
        return dataset

    def _check_known(self, name: str) -> None:
        if name not in CATALOGUE:
            raise NotFound(
                f"unknown dataset {name!r:.80}: use {', '.join(self.names())}, "
                "or add it with `batchwell import`"
            )
