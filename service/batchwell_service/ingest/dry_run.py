"""What an import would store, found without decoding every image."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.decoding import FileDecoder
from batchwell_service.ingest.oddities import Tally
from batchwell_service.ingest.published import canonical
from batchwell_service.ingest.reading import read_source
from batchwell_service.ingest.shaping import Shaping
from batchwell_service.ingest.source.contents import Encoded
from batchwell_service.store.files import check_name
from batchwell_service.store.store import Store

_SAMPLE = 100  # image files, spread over the source, which are decoded to see their levels


class Outline(NamedTuple):
    """The result of a dry run."""

    tally: Tally
    class_names: list[str]
    provenance: dict[str, Any]
    notes: list[str]


def outline(store: Store, name: str, path: Path, **flags: Any) -> Outline:
    """`flags` are those of `read_source`. Archives are unpacked in the temporary folder."""
    check_name(name := canonical(name), "dataset")
    tally, decoder = Tally(), FileDecoder(Shaping(), skip_bad=True)
    with tempfile.TemporaryDirectory(prefix="batchwell-") as scratch:
        reading = read_source(store, name, path, Path(scratch), **flags)
        contents = reading.contents
        for chunk in contents.chunks:
            tally.add_labels(chunk.split, chunk.labels.tolist())
            tally.add_levels(chunk.images)
        stride, sample = 1 + (contents.count or 0) // _SAMPLE, list[Encoded]()
        for number, file in enumerate(contents.images() if contents.images else ()):
            tally.add_labels(file.split, [file.label])
            if number % stride == 0 and len(sample) < _SAMPLE:
                sample.append(file)
        for run in decoder.runs(lambda: iter(sample)):
            for _, decoded in run:
                tally.add_levels(decoded.levels)
    if not tally.labels:
        raise InvalidInput("the source holds no images")
    for split in tally.labels:
        check_name(split, "split")
    bad = [f"{why}; mend it, or add --skip-bad" for why in decoder.skipped[:20]]
    provenance = {"layout": contents.layout, **reading.provenance()}
    return Outline(tally, reading.class_names(tally), provenance, [*reading.notes(tally), *bad])
