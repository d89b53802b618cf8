"""The system's browsers, headless, with everything off that would call another host."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PROGRAMS = {"chromium": "chromium-headless-shell", "firefox": "firefox-esr"}

_CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # nor over HTTPS
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # These spare each new window processes, pages and paints that no test looks at.
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtab.preload": False,
    "ui.prefersReducedMotion": 1,
    "fission.webContentIsolationStrategy": 0,
    "dom.ipc.processCount": 1,
    "dom.ipc.keepProcessesAlive.web": 1,
}


@contextmanager
def launch(name):
    with sync_playwright() as playwright:
        if name == "chromium":  # whose sandbox refuses to run as root
            options = {"args": _CHROMIUM_FLAGS, "chromium_sandbox": os.geteuid() != 0}
        else:  # a stock Firefox is driven over WebDriver BiDi
            options = {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_PREFERENCES}
        program = shutil.which(PROGRAMS[name])
        with getattr(playwright, name).launch(executable_path=program, **options) as browser:
            yield browser
