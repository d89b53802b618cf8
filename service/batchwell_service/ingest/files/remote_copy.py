"""Copies a source from an `https://` address, or through fsspec from `s3://`, `gs://` or `hf://`."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tqdm import tqdm

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.files.extras import import_extra, missing_extra
from batchwell_service.ingest.files.http_download import fetch
from batchwell_service.system.full_disk import is_full_disk

_AT_ONCE = 16  # files
_TRIES = 3  # for each file, on top of those of the cloud's library
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or FSSPEC_S3_ANON=true",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "hf": "HF_TOKEN",
}
# Otherwise s3fs holds ten ranges of 50 MiB for each file, and does not go on after a cut.
_OPTIONS = {"s3": {"max_concurrency": 1}}
_VERSION_KEYS = ("size", "ETag", "generation", "blob_id")  # of all, S3, Google and Hugging Face
# Only s3fs raises PermissionError, and not for credentials that are missing.
_DENIED = re.compile(r"\b([Cc]redentials|Forbidden|Unauthorized|40[13] Client Error)\b")


def is_address(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]+://", path) is not None


def copy_here(address: str, folder: Path, timeout: float, show_progress: bool) -> Path:
    """Copy the file or folder at an address into a local folder, and return its path there."""
    scheme, shown = address.partition(":")[0], without_secrets(address)
    if scheme not in (*_CREDENTIALS, "https", "http"):
        raise InvalidInput(f"{shown}: give a path, or an s3://, gs://, hf:// or https:// address")
    name = unquote(shown.rstrip("/").rpartition("/")[2])
    target = folder / (name if name.strip(".") and "/" not in name else "source")
    bar: dict[str, Any] = {"desc": "copying", "leave": False, "disable": not show_progress}
    try:
        if scheme in _CREDENTIALS:
            _copy_from_cloud(scheme, address, target, bar)
        else:  # over HTTP there are no folders, only pages with links, which may lead anywhere
            with tqdm(unit="B", unit_scale=True, **bar) as shown_bytes:
                fetch(address, None, target, timeout, partial(_move, shown_bytes))
    except ImportError:
        raise missing_extra("remote", f"importing from {scheme}://") from None
    except FileNotFoundError:
        raise InvalidInput(f"{shown} has no files: {_where_to_look(scheme, address)}") from None
    except Exception as error:  # each cloud's library has its own
        if isinstance(error, BatchwellError) or is_full_disk(error):
            raise
        cause = re.sub(
            r"\w+://[^\s'\"]+", lambda url: without_secrets(url[0]), str(error) or repr(error)
        )
        way_out = "check the address, and try again"
        if scheme in _CREDENTIALS and _is_denied(error):
            way_out = f"check {_CREDENTIALS[scheme]}"
        raise InvalidInput(f"{shown} could not be copied ({cause:.300}): {way_out}") from None
    return target


def _copy_from_cloud(scheme: str, address: str, target: Path, bar: dict[str, Any]) -> None:
    fsspec = import_extra("fsspec", "remote", f"importing from {scheme}://")
    system, root = fsspec.url_to_fs(address, **_OPTIONS.get(scheme, {}))
    if scheme == "hf":  # which lists models/OWNER/NAME as OWNER/NAME
        root = system.info(root.removeprefix("models/"))["name"]
    is_file = system.isfile(root)
    if not (before := _versions(system, root, is_file)):
        raise FileNotFoundError(root)
    if is_file:
        callback = fsspec.callbacks.TqdmCallback(bar | {"unit": "B", "unit_scale": True})
        _copy(system, root, target, callback=callback)
    else:  # one by one, since `get` would take a name such as a[1].png for a pattern
        _copy_all(system, _places(list(before), root, target), bar)
    # After a cut, s3fs goes on with whatever the key holds by then.
    after = _versions(system, root, is_file)
    if changed := next((file for file in before if before[file] != after.get(file)), None):
        raise InvalidInput(
            f"{changed!r:.200} changed while it was being copied: import it once it is written"
        )


def _versions(system: Any, root: str, is_file: bool) -> dict[str, list[Any]]:
    """Return each file as it is at this moment. A key that ends in a slash stands for a folder."""
    system.invalidate_cache()
    found = {root: system.info(root)} if is_file else system.find(root, detail=True)
    return {
        file: [info.get(key) for key in _VERSION_KEYS]
        for file, info in found.items()
        if not file.endswith("/")
    }


def _places(files: list[str], root: str, target: Path) -> dict[str, Path]:
    places = {}
    for file in files:
        parts = file[len(root.rstrip("/")) :].split("/")
        if ".." in parts or parts[0] or not file.startswith(root.rstrip("/")):
            raise InvalidInput(f"{file!r:.200} points outside the source: rename it")
        places[file] = target.joinpath(*parts)
    return places


def _copy_all(system: Any, places: dict[str, Path], bar: dict[str, Any]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        try:
            copies = threads.map(partial(_copy, system), places, places.values())
            for _ in tqdm(copies, total=len(places), unit=" files", **bar):
                pass
        finally:
            threads.shutdown(cancel_futures=True)


def _copy(system: Any, file: str, place: Path, **options: Any) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    for tries_left in reversed(range(_TRIES)):
        try:
            system.get_file(file, str(place), **options)
        except Exception as error:
            if not tries_left or _is_denied(error) or is_full_disk(error):
                raise
        else:
            return


def _is_denied(error: Exception) -> bool:
    return isinstance(error, PermissionError) or bool(_DENIED.search(str(error)))


def _where_to_look(scheme: str, address: str) -> str:
    if "*" in address:
        return "an address is not a pattern, so give the folder, and leave files out with --exclude"
    # The hub answers for a private repository as it does for one that is not there.
    private = ", and for a private repository set HF_TOKEN" if scheme == "hf" else ""
    return f"check the address{private}"


def _move(bar: "tqdm[Any]", done: int, total: int | None) -> None:
    bar.total = total
    bar.update(done - bar.n)
