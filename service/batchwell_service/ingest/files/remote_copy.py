"""Copies a source from an `s3://`, `gs://`, `hf://` or `https://` address, through fsspec."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tqdm import tqdm

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.files.extras import import_extra, missing_extra

_AT_ONCE = 16  # files
_SCHEMES = ("s3", "gs", "hf", "https", "http")
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or FSSPEC_S3_ANON=true",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "hf": "HF_TOKEN",
}


def is_address(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]+://", path) is not None


def copy_here(address: str, folder: Path, show_progress: bool) -> Path:
    """Copy the file or folder at an address into a local folder, and return its path there."""
    scheme, shown = address.partition(":")[0], without_secrets(address)
    if scheme not in _SCHEMES:
        raise InvalidInput(f"{shown}: give a path, or an s3://, gs://, hf:// or https:// address")
    fsspec = import_extra("fsspec", "remote", f"importing from {scheme}://")
    name = unquote(shown.rstrip("/").rpartition("/")[2])
    target = folder / (name if name.strip(".") and "/" not in name else "source")
    bar = {"desc": "copying", "leave": False, "disable": not show_progress}
    try:
        system, root = fsspec.url_to_fs(address)
        # Over HTTP there are no folders, only pages with links, which may lead anywhere.
        if scheme.startswith("http") or system.isfile(root):
            callback = fsspec.callbacks.TqdmCallback(bar | {"unit": "B", "unit_scale": True})
            system.get_file(root, str(target), callback=callback)
            return target
        files = _files(system.find(root), root, target)
        if not files:
            raise FileNotFoundError(root)
        for path in files.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        # One by one, since `get` would take a name such as a[1].png for a pattern.
        _copy_all(system, files, bar)
    except ImportError:
        raise missing_extra("remote", f"importing from {scheme}://") from None
    except BatchwellError:
        raise
    except FileNotFoundError:
        raise InvalidInput(f"{shown} has no files: check the address") from None
    except Exception as error:  # each cloud's library has its own
        cause = re.sub(
            r"\w+://[^\s'\"]+", lambda url: without_secrets(url[0]), str(error) or repr(error)
        )
        hint = f"check {_CREDENTIALS.get(scheme, 'the address')}"
        raise InvalidInput(f"{shown} could not be copied ({cause:.300}): {hint}") from None
    return target


def _files(found: list[str], root: str, target: Path) -> dict[str, Path]:
    """Return where each file goes. A key that ends in a slash stands for a folder."""
    files = {}
    for file in found:
        parts = file[len(root.rstrip("/")) :].split("/")
        if ".." in parts:
            raise InvalidInput(f"{file!r:.200} points outside the source: rename it")
        if parts[-1]:
            files[file] = target.joinpath(*parts)
    return files


def _copy_all(system: Any, files: dict[str, Path], bar: dict[str, Any]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        try:
            copies = threads.map(system.get_file, files, map(str, files.values()))
            for _ in tqdm(copies, total=len(files), unit=" files", **bar):
                pass
        finally:
            threads.shutdown(cancel_futures=True)
