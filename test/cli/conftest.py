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
