import shutil

import pytest
from PIL import Image


@pytest.fixture(scope="session")
def site(drive, tmp_path_factory):
    """Frames of the drive, which training never saw, each at several sizes."""
    folder = tmp_path_factory.mktemp("site")
    for index, step in enumerate(drive):
        home = folder / ("known" if step.known else "unknown") / step.scene
        home.mkdir(parents=True, exist_ok=True)
        for width in (300, 310, 320):
            Image.fromarray(step.frame[:, :width]).save(home / f"{index}-{width}.png")
    return folder


@pytest.fixture
def browser():
    """Opens a file in the system's Chromium. The page may not ask for anything else."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        yield lambda path: page.goto(path.as_uri()) and page
        assert len([url for url in asked if not url.startswith("data:")]) == 1
