"""Write a run's metrics for TensorBoard: `tensorboard --logdir results/tensorboard`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from capmake.artifacts.run_record import EpochMetrics


@contextmanager
def open_curve_writer(log_directory: Path | None) -> Iterator[Callable[[list[EpochMetrics]], None]]:
    """Yield a function that writes the new epochs of a history to `log_directory`, or nothing if that is None.

    The directory is cleared first, since the run's settings may have changed.
    """
    if log_directory is None:
        yield lambda _: None
        return
    from tensorboardX import SummaryWriter  # optional on a GPU node

    shutil.rmtree(log_directory, ignore_errors=True)
    written_count = 0

    def write_history(history: list[EpochMetrics]) -> None:
        nonlocal written_count
        for metrics in history[written_count:]:
            for key, value in metrics.items():
                if key != "epoch" and not isinstance(value, str):
                    writer.add_scalar(key, value, metrics["epoch"])
            written_count += 1
        writer.flush()

    with closing(SummaryWriter(str(log_directory), flush_secs=5)) as writer:
        yield write_history
