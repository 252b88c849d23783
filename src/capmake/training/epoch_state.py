"""The progress and running sums of an epoch. It holds only numbers and bytes, which `torch.load` reads safely."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from capmake.artifacts.run_record import EpochMetrics
from capmake.training.batches import BatchIndices
from capmake.training.objectives import LossOutput
from capmake.utils.files import write_atomically

RANKING_DTYPE = np.dtype([("example", np.int64), ("loss", np.float32), ("dropped", bool)])

# From an attribute to its key in state.pt.
STORED_KEYS = {
    "epoch": "epoch",
    "step_count": "steps",
    "is_complete": "whole",
    "seconds": "seconds",
    "learning_rate": "rate",
    "sums": "sums",
    "counts": "counts",
    "rankings": "rankings",
}


@dataclass
class EpochState:
    epoch: int
    step_count: int = 0
    is_complete: bool = False  # whether all steps of the epoch have run
    seconds: float = 0
    learning_rate: float = 0  # of the last step
    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    rankings: bytearray = field(default_factory=bytearray)  # records of RANKING_DTYPE

    @classmethod
    def from_checkpoint(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: stored[key] for name, key in STORED_KEYS.items()})

    def to_checkpoint(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in STORED_KEYS.items()}

    def add_batch(self, loss: float, output: LossOutput, batch_indices: BatchIndices) -> None:
        """Accumulate one batch. `loss` is the sum of `output.loss` over the ranks."""
        self._add_mean("loss", loss, output.term_count)
        for name, value in output.metrics.items():
            self._add_mean(name, value, batch_indices.item_count)
        if output.ranking:
            losses = output.ranking.losses.cpu().numpy()
            dropped_mask = output.ranking.dropped_mask.cpu().numpy()
            records = np.rec.fromarrays([batch_indices.caption_indices, losses, dropped_mask], RANKING_DTYPE)
            self.rankings += records.tobytes()

    def compute_means(self, split_name: str) -> EpochMetrics:
        """Compute the loss per term and the other metrics per item, with `split_name` as the keys' prefix."""
        return {f"{split_name}_{name}": total / self.counts[name] for name, total in self.sums.items()}

    def save_rankings(self, output_path: Path) -> None:
        """Write each caption that drop-worst ranked, with its loss and whether it was dropped."""
        if self.rankings:
            with write_atomically(output_path) as temporary_path:
                pd.DataFrame(np.frombuffer(self.rankings, RANKING_DTYPE)).to_parquet(temporary_path)

    def _add_mean(self, name: str, mean: float, count: int) -> None:
        self.sums[name] = self.sums.get(name, 0) + mean * count
        self.counts[name] = self.counts.get(name, 0) + count
