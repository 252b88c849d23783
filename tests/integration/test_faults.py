"""Test full disks, corrupt shards, decoders that crash or hang, and files that change while they are read.

The decoding processes are spawned on every platform, so these tests cover the start method of macOS.
"""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from decoder_faults import (
    exit_process,
    inject_decoder_fault,
    kill_process,
    raise_segfault,
    raise_type_error,
    replace_worker_pool,
    sleep_forever,
    sleep_once,
)
from media_files import write_media
from runs import load_last_weights
from studies import Study

from capmake.errors import CapmakeError
from capmake.features import store
from capmake.features.store import StoredFeatures
from capmake.media import isolation
from capmake.utils.files import TEMPORARY_PATTERN


@contextmanager
def limit_file_size(max_bytes):
    """Make the kernel fail any write past `max_bytes`, as it would on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_all_features(index):
    store._open_shard_file.cache_clear()  # as in a new job
    return np.stack([StoredFeatures(index)[row] for row in range(12)])


FAULTS = [(raise_segfault, "the decoder crashed .Segmentation fault"), (sleep_forever, "the decoder hung")]
UNGUARDED_PROGRAM = """
import multiprocessing, os, sys
from capmake.media.isolation import map_isolated

multiprocessing.set_start_method(sys.argv[1])
print("started")
print(*map_isolated(os.path.basename, [("a/b.png",)], 1))
"""


def test_full_disk_preserves_last_checkpoint(study_with_features, tmp_path):
    uninterrupted_record = study_with_features.train(tmp_path / "uninterrupted", epochs=3)
    study_with_features.train(tmp_path / "resumed", epochs=1)
    with limit_file_size(100_000), pytest.raises(CapmakeError, match=r"Not enough disk space to write .*state\.pt"):
        study_with_features.train(tmp_path / "resumed", epochs=3)
    assert not list(tmp_path.rglob(TEMPORARY_PATTERN))
    resumed_record = study_with_features.train(tmp_path / "resumed", epochs=3)
    torch.testing.assert_close(
        load_last_weights(resumed_record), load_last_weights(uninterrupted_record), rtol=0, atol=0
    )


def test_full_disk_leaves_no_partial_shard(study, weights):
    weights_path = weights("resnet18")
    study.check_media()
    with limit_file_size(10_000), pytest.raises(CapmakeError, match=r"Not enough disk space to write .*\.h5"):
        study.extract("resnet18", weights_path)
    assert [path.name for path in study.store.glob("features/*/*")] == ["recipe.json"]
    assert read_all_features(study.extract("resnet18", weights_path)).shape == (12, 1, 512)


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "zeroed", "deleted"])
def test_corrupt_shard_raises_and_is_recomputed(study, weights, corruption):
    index = study.check_media().extract("resnet18", weights("resnet18"))
    expected = read_all_features(index)
    (shard,) = study.store.glob("features/*/*.h5")
    content = bytearray(shard.read_bytes())
    offset = content.index(expected[5].tobytes())
    if corruption == "truncated":
        shard.write_bytes(content[:offset])
    elif corruption == "flipped":
        content[offset] ^= 1
        shard.write_bytes(content)
    elif corruption == "zeroed":
        shard.write_bytes(bytes(len(content)))
    else:
        shard.unlink()
    with pytest.raises(CapmakeError, match=f"{shard.name} is missing or corrupt"):
        read_all_features(index)
    if corruption == "flipped":  # a shard that cannot be opened is skipped, so only this one must be deleted
        shard.unlink()
    assert np.array_equal(read_all_features(study.extract("resnet18", weights("resnet18"))), expected)


def test_corrupt_check_cache_is_rebuilt(study):
    expected = pd.read_parquet(study.check_media().index)
    for part_path in study.store.glob("media/*/*.parquet"):
        part_path.write_bytes(part_path.read_bytes()[:-50])
    pd.testing.assert_frame_equal(pd.read_parquet(study.check_media().index), expected)


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_decoder_fault_in_check_excludes_only_that_file(study, monkeypatch, fault, cause):
    inject_decoder_fault(monkeypatch, fault, timeout_seconds=3)
    index = pd.read_parquet(study.check_media(max_unreadable=0.5).index).set_index("id")
    assert list(index.index[index["status"] != "ok"]) == ["4.png"]
    assert index["cause"].str.match(cause)["4.png"]


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_decoder_fault_in_extraction_names_file_and_keeps_earlier_features(study, weights, monkeypatch, fault, cause):
    study.check_media()
    inject_decoder_fault(monkeypatch, fault, timeout_seconds=3)
    with pytest.raises(CapmakeError, match=f"4.png: {cause}.*`exclude`"):
        study.extract("resnet18", weights("resnet18"))
    assert (
        len(store.list_shard_locations(next(study.store.glob("features/*")))) == 2
    )  # the items before the faulty file


def test_single_timeout_is_retried(study, monkeypatch, tmp_path):
    inject_decoder_fault(monkeypatch, partial(sleep_once, tmp_path / "slept"), timeout_seconds=3)
    assert set(pd.read_parquet(study.check_media(max_unreadable=0.5).index)["status"]) == {"ok"}


def test_worker_startup_hang_times_out(study, monkeypatch):
    replace_worker_pool(monkeypatch, sleep_forever)
    monkeypatch.setattr(isolation, "STARTUP_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(CapmakeError, match="did not start"):
        study.check_media()


def test_killed_worker_is_not_reported_as_unreadable(study, monkeypatch):
    inject_decoder_fault(monkeypatch, kill_process)
    with pytest.raises(CapmakeError, match=r"4\.png ran out of memory or was killed"):
        study.check_media(max_unreadable=0.5)


@pytest.mark.parametrize(("fault", "error_class"), [(raise_type_error, TypeError), (exit_process, RuntimeError)])
def test_programming_error_in_worker_is_not_reported_as_unreadable(study, monkeypatch, fault, error_class):
    inject_decoder_fault(monkeypatch, fault)
    with pytest.raises(error_class):
        study.check_media(max_unreadable=0.5)


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_workers_do_not_run_main_module_under_any_start_method(tmp_path, start_method):
    (tmp_path / "program.py").write_text(UNGUARDED_PROGRAM)
    output = subprocess.check_output([sys.executable, tmp_path / "program.py", start_method], text=True)
    assert output == "started\nb.png\n"


def test_file_modified_after_check_is_not_stored(study, weights):
    old_digest = pd.read_parquet(study.check_media().index).set_index("id")["digest"]["4.png"]
    write_media(study.media / "4.png", 400)
    with pytest.raises(CapmakeError, match=r"4\.png has changed"):
        study.extract("resnet18", weights("resnet18"))
    assert old_digest not in store.list_shard_locations(next(study.store.glob("features/*")))


def test_extraction_accepts_changed_file_state_with_same_content(study, weights):
    study.check_media()
    os.utime(study.media / "4.png", (0, 0))
    assert len(read_all_features(study.extract("resnet18", weights("resnet18")))) == 12


def test_second_study_with_copied_media_reuses_features(study, weights, tmp_path, monkeypatch):
    expected = read_all_features(study.check_media().extract("resnet18", weights("resnet18")))
    second_study = Study(tmp_path / "other").write_dataset()
    second_study.store = study.store
    second_study.check_media()
    inject_decoder_fault(monkeypatch, raise_segfault)
    assert np.array_equal(read_all_features(second_study.extract("resnet18", weights("resnet18"))), expected)
