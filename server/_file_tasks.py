"""The work on files, which has workers of its own so that it never waits behind a run."""

import io
import json
import warnings
from pathlib import Path
from typing import Any, BinaryIO, cast

import scipy.sparse

import optimizer
from server import _arrays
from server._channel import Channel
from server._layout import Stored
from server._preview import preview
from server._problem import Problem, over_limit
from server._worker import Setup


class FileTasks:
    def __init__(self, setup: Setup, channel: Channel) -> None:
        self._limits, self._channel = setup.limits, channel
        # Load what reads and writes tables now, so that no request waits for it.
        optimizer.save(io.BytesIO(), scipy.sparse.eye_array(2), format="csv")

    def tidy(self, crowded: bool) -> None:
        """It keeps nothing between tasks."""

    def parse(self, upload: Path, options: dict[str, Any]) -> tuple[dict[str, Any], str, list[str]]:
        """The tensor takes the upload's place in its folder. Returns its summary and statistics, and any warnings."""
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                tensor = optimizer.load(upload, max_unpacked_bytes=self._limits.unpacked_bytes, labels=True, **options)
        except optimizer.EinplanError as error:
            detail = str(error).replace(str(upload), "the file").replace("max_unpacked_bytes", "--max-unpacked-bytes")
            raise Problem(413 if isinstance(error, MemoryError) else 422, detail) from None
        upload.unlink()
        notes = [str(warning.message).replace(str(upload), "the file") for warning in caught]
        (summary,) = _arrays.write([upload.parent], [tensor], self._channel.reserve)
        return summary, (upload.parent / _arrays.STATISTICS).read_text(), notes

    def export(self, stored: Stored, format: str, labels: bool) -> None:
        """It goes straight to the client, and so takes no room in the data folder."""
        tensor, most = _arrays.read(stored), self._limits.unpacked_bytes
        if scipy.sparse.issparse(tensor.array) and _arrays.dense_bytes(stored, format) > most:
            raise over_limit(422, "the tensor's dense size", "max-unpacked-bytes", most)
        try:
            optimizer.save(cast(BinaryIO, self._channel), tensor, format=format, labels=labels)
        except optimizer.EinplanError as error:
            raise Problem(422, str(error).replace("the stream", "the download")) from None

    def labels(self, stored: Stored) -> str:
        names = _arrays.names_of(_arrays.read_statistics(stored))
        return json.dumps({"labels": [None if own is None else list(own) for own in names]})

    def preview(self, stored: Stored, rows: int, largest: bool) -> dict[str, Any]:
        return preview(_arrays.read(stored), rows, largest)
