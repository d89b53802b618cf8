"""The JSON files of a store. Readers ignore keys that they do not know."""

from typing import Any

from pydantic import BaseModel, model_validator

from batchwell._core.protocol.descriptions import DatasetInfo, Stats
from batchwell._core.schema import IMAGE, LABEL, Class, Image, Schema

DENSE_FORMAT, PACKED_FORMAT = 1, 2
FORMAT_VERSION = PACKED_FORMAT  # the newest that this release reads


class SplitManifest(BaseModel):
    """One split's entry in a manifest."""

    count: int
    images: str  # relative path of the uint8 .npy file: NCHW, or in format 2 flat
    labels: str  # relative path of the int64 .npy file
    stats: Stats
    index: str | None = None  # in format 2: where each image lies, and its shape
    names: str | None = None  # with kept files: what each was called


class Manifest(BaseModel):
    """`manifest.json`: one version of a dataset, which never changes."""

    format_version: int = DENSE_FORMAT
    fingerprint: str
    image_shape: tuple[int, int, int] | None  # None where shapes differ
    channels: int
    class_names: list[str]
    splits: dict[str, SplitManifest]
    provenance: dict[str, Any]
    notes: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _derive_channels(cls, fields: Any) -> Any:
        """Format 1 need not have the key."""
        return (
            {**fields, "channels": fields["image_shape"][0]}
            if fields.get("image_shape")
            else fields
        )

    def kinds(self) -> Schema:
        return {
            IMAGE: Image(self.channels, self.image_shape),
            LABEL: Class(tuple(self.class_names)),
        }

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
