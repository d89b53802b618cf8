"""Groups the members of a WebDataset shard into samples.

A member's name is its sample's key, a dot and its kind, as in `0001.jpg` or `0001.mask.png`.
WebDataset cuts at the first dot and joins only neighbours. Shards that were packed with `tar`
break both rules: their members come in any order, and keys such as `cat.0` hold dots.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import tar_members
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage

_HIDDEN = re.compile(r"(^|/)\.[^/]*$|^__[^/]*__(/|$)")
_KIND = re.compile(r"(\.[a-z][-a-z_]*\d{0,2})*\.[^./]*$", re.IGNORECASE)  # .jpg, .cam0.depth.png


class Member(NamedTuple):
    """A file in a shard."""

    place: int  # among the tar's entries
    name: str
    data: bytes | None  # None for a link, or if it was not wanted


class Sample(NamedTuple):
    """A key, and its members by kind."""

    key: str
    members: dict[str, Member]


def members_of(
    path: Path, wanted: Callable[[int, str, int], bool]
) -> Generator[Member, None, None]:
    """`wanted` takes a member's place, name and size, and says whether to read it."""
    nbytes = 0
    with naming_damage(path), closing(tar_members(path)) as entries:
        for place, (archive, entry) in enumerate(entries):
            name = entry.name.removeprefix("./")
            if entry.isdir() or _HIDDEN.search(name):
                continue
            check_unpacked(path, nbytes := nbytes + entry.size)
            read = entry.isreg() and wanted(place, name, entry.size)
            file = archive.extractfile(entry) if read else None
            yield Member(place, name, file.read() if file else None)


def in_groups(path: Path, groups: Sequence[Collection[int]]) -> Iterator[list[Member]]:
    """Yield the members at each group of places. One that comes early is held until its turn."""
    wanted, held = {place for group in groups for place in group}, dict[int, Member]()
    with closing(members_of(path, lambda place, *_: place in wanted)) as members:
        for group in groups:
            while not all(place in held for place in group):
                if (member := next(members, None)) is None:
                    raise InvalidInput(f"{path.name} changed while it was read: import it again")
                if member.place in wanted:
                    held[member.place] = member
            yield list(map(held.pop, group))


def into_samples(members: Sequence[Member]) -> list[Sample]:
    """A key that comes again with a kind that it already has begins another sample."""
    samples, latest = [], dict[str, Sample]()
    for member, key in zip(members, _keys([each.name for each in members]), strict=True):
        kind = member.name[len(key) + 1 :].lower()
        if key not in latest or kind in latest[key].members:
            latest[key] = Sample(key, {})
            samples.append(latest[key])
        latest[key].members[kind] = member
    return samples


def _keys(names: list[str]) -> list[str]:
    """A member belongs to the longest key that has a .cls, or else to the shortest of any."""
    suffixes = defaultdict(set)
    for name in names:
        stem, _, suffix = name.rpartition(".")
        suffixes[stem].add(suffix)
    labelled = {stem for stem, found in suffixes.items() if "cls" in found and len(found) > 1}
    bare = {_KIND.sub("", name) for name in names}

    def key_of(name: str) -> str:
        starts = [name[: dot.start()] for dot in re.finditer(r"\.(?!.*/)", name)]
        keys = [*filter(labelled.__contains__, starts[::-1]), *filter(bare.__contains__, starts)]
        return keys[0] if keys else name

    return list(map(key_of, names))
