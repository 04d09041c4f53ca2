import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Device, Json, ModelFolder
from gpify_ros.cli.output import verdict
from gpify_ros.decision import Result, Status
from gpify_ros.errors import InputError, printable

# With fewer photos, setting up for throughput gains nothing.
_BULK = 16


def predict(
    model_folder: ModelFolder,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders to search in depth.")
    ],
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Classify photos, as the node would if they were frames."""
    from gpify_ros.errors import BadImageError
    from gpify_ros.images.photos import read_photo

    photos = [photo for path in paths for photo in _photos_at(path)]

    from gpify_ros.model.model import Model
    from gpify_ros.parallel import threaded_map

    model = Model.load(model_folder, device, bulk=len(photos) >= _BULK)

    def classify(photo: Path) -> tuple[Result, BadImageError | None]:
        try:
            return model(read_photo(photo, model.manifest.preprocessing.min_decode_size)), None
        except BadImageError as error:
            return model.failure(Status.BAD_IMAGE), error

    unreadable, threads = 0, model.runtime.workers
    for photo, (result, error) in zip(photos, threaded_map(classify, photos, threads), strict=True):
        if error:
            unreadable += 1
            print(f"gpify: {error}. Replace or remove it", file=sys.stderr)
        if as_json:
            print(json.dumps({"path": str(photo)} | result.as_json()), flush=True)
        else:
            print(f"{verdict(result)}  {printable(str(photo))}", flush=True)
    if unreadable:
        raise typer.Exit(2)


def _photos_at(path: Path) -> list[Path]:
    from gpify_ros.images.photos import find_photos

    if not path.exists():
        raise InputError(f"{path} does not exist: give a photo, or a folder of photos")
    photos = find_photos(path) if path.is_dir() else [path]
    if not photos:
        raise InputError(f"{path} holds no photos: give a folder with JPEG or PNG files")
    return photos
