"""The Chromium that is on the PATH, kept from making connections of its own."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.oracles import need_tool

_QUIET = "gpu quic background-networking component-update sync"


@contextmanager
def chromium():
    program, flags = need_tool("chromium"), [f"--disable-{name}" for name in _QUIET.split()]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*flags, "--no-first-run"])
        try:
            yield browser
        finally:
            browser.close()
