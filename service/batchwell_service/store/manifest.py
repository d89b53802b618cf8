"""The JSON files of a store. Readers ignore keys that they do not know."""

from typing import Any

from pydantic import BaseModel

from batchwell._protocol.descriptions import DatasetInfo, Stats

FORMAT_VERSION = 1


class SplitManifest(BaseModel):
    """One split's entry in a manifest."""

    count: int
    images: str  # relative path of the uint8 NCHW .npy file
    labels: str  # relative path of the int64 .npy file
    stats: Stats


class Manifest(BaseModel):
    """`manifest.json`: one version of a dataset, which never changes."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    image_shape: tuple[int, int, int]
    class_names: list[str]
    splits: dict[str, SplitManifest]
    provenance: dict[str, Any]

    def info(self, name: str) -> DatasetInfo:
        return DatasetInfo(
            name=name,
            state="ready",
            splits={split: entry.count for split, entry in self.splits.items()},
            **self.model_dump(exclude={"splits", "format_version"}),
        )


class Version(BaseModel):
    """One entry of `versions.json`."""

    fingerprint: str
    folder: str


class VersionList(BaseModel):
    """`versions.json`: the versions of a name, oldest first. Replacing it commits an import."""

    versions: list[Version]


class Journal(BaseModel):
    """A work folder's `journal.json`: the versions that its writer may leave unlisted."""

    name: str
    folders: list[str]
