"""The system's browsers, headless, with everything off that would call another host.

And what a user does on the page.
"""

import os
import shutil
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect, sync_playwright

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


def drop(page, files):
    """Drop `{name: bytes}` on the page."""
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        const event = Object.defineProperty(new Event("drop", { bubbles: true }), "dataTransfer", { value: dataTransfer });
        document.body.dispatchEvent(event);
    }"""  # noqa: E501
    page.evaluate(script, [[name, list(data)] for name, data in files.items()])


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def visit(page, service, query=""):
    page.goto(f"{service.url}/?{query}")
    settle(page)


def enter(page, name, text):
    page.fill(f"[name={name}]", text)
    page.keyboard.press("Enter")
    settle(page)


def pixels(canvas):
    """Return a canvas as HWC levels."""
    script = """canvas => {
        const { width, height } = canvas;
        return [height, width, [...canvas.getContext("2d").getImageData(0, 0, width, height).data]];
    }"""
    height, width, levels = canvas.evaluate(script)
    return np.reshape(levels, (height, width, 4))[..., :3]
