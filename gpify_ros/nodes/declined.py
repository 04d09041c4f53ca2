"""Saves declined frames for the next training, under a cap."""

import secrets
import time
from pathlib import Path

import numpy as np

from gpify_ros.destination import check_writable, write_new
from gpify_ros.images.codecs import encode_jpeg
from gpify_ros.model.result import Result

_RECOUNT_SECONDS = 10.0


class DeclinedFrames:
    """It never deletes. When the folder is full it stops, until someone makes room."""

    def __init__(self, folder: Path, limit_mb: float) -> None:
        check_writable(folder)
        self._folder, self._limit = folder, limit_mb * 1e6
        self._used, self._recount_at = 0, 0.0
        self.problem = ""

    def save(self, rgb: np.ndarray, result: Result) -> None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.jpg"
        path = self._folder / result.status.name.lower() / name
        try:
            jpeg = encode_jpeg(rgb)
            if self._bytes_used() + len(jpeg) > self._limit:
                self.problem = f"{self._folder} is full: move its frames, or raise save_limit_mb"
                return
            write_new(path, jpeg)
            self._used += len(jpeg)
            self.problem = ""
        except OSError as error:
            self.problem = f"Cannot save frames in {self._folder}: {error.strerror or error}"

    def _bytes_used(self) -> int:
        if time.monotonic() >= self._recount_at:
            self._used = sum(p.stat().st_size for p in self._folder.rglob("*") if p.is_file())
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._used
