"""Saves declined frames for the next training, under a cap."""

import io
import secrets
import time
from pathlib import Path

import numpy as np
from PIL import Image

from gpify_ros.destination import check_writable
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
        jpeg = io.BytesIO()
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.jpg"
        path = self._folder / result.status.name.lower() / name
        partial = path.with_name(f".{name}")
        try:
            Image.fromarray(rgb).save(jpeg, "jpeg", quality=95, subsampling=0)
            if self._bytes_used() + jpeg.tell() > self._limit:
                self.problem = f"{self._folder} is full: move its frames, or raise save_limit_mb"
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._used += partial.write_bytes(jpeg.getvalue())
                partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)
            self.problem = ""
        except OSError as error:
            self.problem = f"Cannot save frames in {self._folder}: {error.strerror or error}"

    def _bytes_used(self) -> int:
        if time.monotonic() >= self._recount_at:
            self._used = sum(p.stat().st_size for p in self._folder.rglob("*") if p.is_file())
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._used
