"""From a path to a stored version, whole or not at all."""

from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.sources.catalogue import CATALOGUE, canonical
from batchwell_service.sources.readers import all_readers
from batchwell_service.sources.source import Contents, Source
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter


def import_dataset(store: Store, name: str, path: Path, replace: bool = False) -> Manifest:
    name = canonical(name)
    store.check_importable(name, replace)
    if not path.exists():
        raise InvalidInput(f"{path} does not exist")
    contents = _recognise(Source(name, path))
    with store.workspace() as scratch:
        with DatasetWriter(scratch / "built") as writer:
            for chunk in contents.chunks:
                writer.add(*chunk)
            manifest = writer.finish(
                CATALOGUE[name].class_names if name in CATALOGUE else contents.class_names,
                {"layout": contents.layout, "source": path.name, "batchwell": __version__},
            )
        store.commit(name, scratch / "built", manifest.fingerprint, replace)
    return manifest


def _recognise(source: Source) -> Contents:
    for reader in all_readers():
        if contents := reader.read(source):
            return contents
    expected = "; ".join(reader.EXPECTS for reader in all_readers())
    raise InvalidInput(f"found {source.files[:5]}, but expected one of: {expected}")
