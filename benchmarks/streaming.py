"""Measure training from a feature store that exceeds the job's memory: `python -m benchmarks.streaming DIRECTORY`.

It requires root to create a memory cgroup, whose limit includes the page cache.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import jobs
from benchmarks.measure import run_in_subprocess
from capmake.utils.files import read_json

ITEM_COUNT, VALIDATION_ITEM_COUNT = 24_000, 100
REGION_COUNT, FEATURE_DIM = 36, 2048
MEMORY_LIMIT_BYTES = 1500 * 10**6
BATCH_SETTINGS = {"batch_size": 32, "captions_per_item": 5}


def generate_dataset() -> None:
    indices = np.arange(ITEM_COUNT)
    splits = np.where(indices < VALIDATION_ITEM_COUNT, "val", "train")
    items = pd.DataFrame({"digest": indices.astype(str), "split": splits})
    items.assign(dataset="synthetic", kind="still", status="ok").to_parquet(jobs.INDEX_FILE)
    words = np.random.default_rng(0).integers(1000, size=(5 * ITEM_COUNT, 10)).astype(str)
    pd.DataFrame({"item": indices.repeat(5), "tokens": list(map(" ".join, words))}).to_parquet(jobs.CAPTIONS_FILE)
    jobs.store_random_features(items, REGION_COUNT, FEATURE_DIM)


@contextmanager
def limit_memory() -> Iterator[None]:
    """Move this process, and so its future children, into a child cgroup that is limited to MEMORY_LIMIT_BYTES."""
    cgroup_paths = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in cgroup_paths:  # cgroup v1
        parent_cgroup = Path(f"/sys/fs/cgroup/memory{cgroup_paths['memory']}")
        limit_file_name = "memory.limit_in_bytes"
    else:
        parent_cgroup = Path(f"/sys/fs/cgroup{cgroup_paths['']}")
        limit_file_name = "memory.max"
    cgroup = parent_cgroup / f"capmake-{os.getpid()}"
    cgroup.mkdir()
    try:
        (cgroup / limit_file_name).write_text(str(MEMORY_LIMIT_BYTES))
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        for process_id in (cgroup / "cgroup.procs").read_text().split():
            (parent_cgroup / "cgroup.procs").write_text(process_id)
        cgroup.rmdir()


def set_page_cache(is_cached: bool) -> None:
    """Evict the shards from the page cache, and read them back in if `is_cached`."""
    for shard_path in Path("store").glob("features/*/*.h5"):
        with shard_path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while is_cached and file.read(1 << 24):
                pass


def measure_throughput() -> float:
    """Return training items per second. A larger model would spend a smaller fraction of its time on I/O."""
    jobs.train_one_epoch("small", model=jobs.SMALL_LSTM, **BATCH_SETTINGS)
    step_seconds = read_json(Path("small.json"))["history"][0]["step_seconds"]
    return (ITEM_COUNT - VALIDATION_ITEM_COUNT) / step_seconds


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with chdir(directory):
        run_in_subprocess(generate_dataset)
        jobs.build_feature_index()
        jobs.build_vocabulary()
        store_bytes = ITEM_COUNT * REGION_COUNT * FEATURE_DIM * 4
        print(f"The store has {store_bytes / 1e9:.1f} GB, and the memory limit is {MEMORY_LIMIT_BYTES / 1e9:.1f} GB.")
        set_page_cache(is_cached=True)
        cached_rate = measure_throughput()
        set_page_cache(is_cached=False)
        with limit_memory():
            limited_rate = measure_throughput()
    print(f"{cached_rate:.0f} items/s in memory, {limited_rate:.0f} with the limit: {limited_rate / cached_rate:.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
