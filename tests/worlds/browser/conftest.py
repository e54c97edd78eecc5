import shutil

import pytest


@pytest.fixture(autouse=True, scope="package")
def needs_chromium():
    if not any(map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"))):
        pytest.skip("install Chromium")
