"""METEOR 1.5, computed by its jar over pipes. The JVM takes seconds and a gigabyte to start, so it is shared."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from capmake.errors import CapmakeError
from capmake.metrics.base import CaptionBatch, Metric, MetricInputs
from capmake.metrics.sufficient_statistics import SufficientStatistics
from capmake.utils.java import get_jar_path, get_java_command


class Meteor(Metric):
    signature: ClassVar[Mapping[str, str]] = {"meteor": "1.5,en,norm"}

    def __init__(self, inputs: MetricInputs) -> None:
        super().__init__(inputs)
        self._process = inputs.resources.get_or_create(MeteorProcess)

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        return self._process.evaluate_rows(self._align_batch(batch))

    def compute_statistics(self, batch: CaptionBatch, item_scores: np.ndarray) -> SufficientStatistics:
        rows = self._align_batch(batch)
        # A row starts with both lengths, and ends with the chunk count and both sides' matched word counts.
        is_full_match = (rows[:, :2] == rows[:, -2:]).all(1) & (rows[:, -3] == 1)
        rows[is_full_match, -3] = 0  # METEOR counts no chunk for a full match
        return SufficientStatistics(rows, self._process.evaluate_rows)

    def _align_batch(self, batch: CaptionBatch) -> np.ndarray:
        rows = []
        for item_index, caption in zip(batch.item_indices, batch.texts, strict=True):
            rows.append(self._process.align_caption(self.inputs.references[item_index], caption))
        return np.array(rows, float)


class MeteorProcess:
    """The JVM, and its line protocol."""

    def __init__(self) -> None:
        self._responses: dict[str, str] = {}  # by request; systems often agree on a caption
        command = get_java_command(
            "-Xmx2G", "-jar", get_jar_path("meteor/meteor-1.5.jar"), "-", "-", "-stdio", "-l", "en", "-norm"
        )
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def align_caption(self, references: Sequence[str], caption: str) -> list[str]:
        """Return the alignment statistics of `caption` against the best of `references`."""
        fields = [text.replace("|||", " ") for text in [*references, caption]]
        request = " ||| ".join(["SCORE", *fields])
        if request not in self._responses:
            (self._responses[request],) = self._send_request(request, 1)
        return self._responses[request].split()

    def evaluate_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the score of each row of alignment statistics."""
        fields = [" ".join(map(str, row)) for row in rows.tolist()]
        lines = self._send_request(" ||| ".join(["EVAL", *fields]), len(rows) + 1)
        return np.array(lines[:-1], float)  # the last line is the score of all rows

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _send_request(self, request: str, line_count: int) -> list[str]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(request, file=self._process.stdin, flush=True)
        lines = [self._process.stdout.readline().strip() for _ in range(line_count)]
        if not all(lines):
            raise CapmakeError("METEOR stopped. It needs 2 GB of memory; remove `meteor` from `metrics` to skip it.")
        return lines
