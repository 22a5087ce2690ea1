"""Headless Chromium, driven by Playwright. `python -m tests.dashboard.browser` installs it ahead of need."""

import os
import shutil
from contextlib import contextmanager

from tests.servers.launch import locked, run

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def install():
    """The browser that AIOMR_TEST_CHROMIUM names, or the one on PATH, or else Debian's."""
    with locked("chromium"):
        if not (found := os.environ.get("AIOMR_TEST_CHROMIUM") or shutil.which("chromium")):
            as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
            run(*as_root, "apt-get", "update")
            run(
                *as_root,
                "apt-get",
                "install",
                "-y",
                "--no-install-recommends",
                "chromium",
                "fonts-dejavu-core",
            )
    return found or shutil.which("chromium")


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=install(), args=_QUIET)
        yield browser
        browser.close()


def photograph(page, name):
    """With AIOMR_TEST_SCREENSHOTS set, pictures are left in that directory."""
    if directory := os.environ.get("AIOMR_TEST_SCREENSHOTS"):
        page.screenshot(path=os.path.join(directory, f"{name}.png"), full_page=True)


if __name__ == "__main__":
    print(install())
