import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from gpify_ros import Model
from gpify_ros.demo import isolate, plan_drive, write_training_photos
from gpify_ros.training.train import NetworkSource, train_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" not in os.environ:  # A worker inherits it.
    isolate()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all of ROS, whose /clock is shared, and trains the model on trash once."""
    for item in items:
        together = item.path.parent.name == "ros" or "trash_folder" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("ros" if together else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def own_graph_cache(tmp_path_factory):
    """Leaves the user's cache alone. Hugging Face's stays where it is."""
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    if "GPIFY_TEST_DATA" not in os.environ:
        pytest.skip("GPIFY_TEST_DATA is not set")
    return Path(os.environ["GPIFY_TEST_DATA"])


@pytest.fixture(scope="session")
def ground_photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ground")
    write_training_photos(folder)
    return folder


@pytest.fixture
def few_photos(ground_photos, tmp_path):
    """Six photos a class, which a test may change."""
    kept = {f"{index}.png" for index in range(6)} | {"brick", "grass", "gravel"}
    return shutil.copytree(
        ground_photos, tmp_path / "photos", ignore=lambda _, names: set(names) - kept
    )


@pytest.fixture(scope="session")
def ground_folder(ground_photos, tmp_path_factory):
    """A pretrained ResNet-18 on the demo's ground."""
    folder = tmp_path_factory.mktemp("models") / "ground"
    train_model(ground_photos, folder, NetworkSource("resnet18"))
    return folder


@pytest.fixture
def folder_copy(ground_folder, tmp_path):
    return shutil.copytree(ground_folder, tmp_path / "model")


@pytest.fixture(scope="session")
def ground_model(ground_folder):
    return Model.load(ground_folder)


@pytest.fixture(scope="session")
def drive():
    return plan_drive()


@pytest.fixture(scope="session")
def trash_folder(shared, tmp_path_factory):
    """The default recipe and backbone on real photos."""
    folder = tmp_path_factory.mktemp("models") / "trash"
    train_model(shared / "data/trash/train", folder)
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
