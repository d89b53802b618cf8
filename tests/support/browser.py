"""The system's Chromium, headless, with everything off that would call another host."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to run as root.
        options = {"args": _FLAGS, "chromium_sandbox": os.geteuid() != 0}
        with playwright.chromium.launch(
            executable_path=shutil.which("chromium"), **options
        ) as browser:
            yield browser
