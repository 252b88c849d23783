"""Test the lifetime of the shared pool of decoding processes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from media_files import draw_indexed_frame, write_video
from media_probes import zero_packets
from worker_tasks import get_process_id, warn_and_fail

from capmake.media.isolation import map_isolated

CHILD_PROCESS_PROGRAM = """
import multiprocessing, os
from capmake.media.isolation import map_isolated

def print_base_name(path):
    print(*map_isolated(os.path.basename, [(path,)], 1), flush=True)

print_base_name("x/before")
for daemon in (False, True):
    child = multiprocessing.get_context("fork").Process(target=print_base_name, args=[f"x/{daemon}"], daemon=daemon)
    child.start()
    child.join()
print_base_name("x/after")
unfinished = map_isolated(os.path.basename, [("x/a",)] * 20, 1)
next(unfinished)
"""


def test_relative_paths_follow_working_directory(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        assert list(map_isolated(Path.read_text, [(Path("file"),)], 1)) == [name]


def test_worker_warnings_reach_parent_logging(caplog):
    (error,) = map_isolated(warn_and_fail, [(Path("a.mp4"),)], 1)
    assert str(error) == "a.mp4: truncated"
    assert caplog.record_tuples == [("capmake.media.video", 30, "a.mp4 lost 2 packets")]


def test_threads_with_different_worker_counts_get_separate_results():
    def list_base_names(index):
        return list(
            map_isolated(os.path.basename, [(f"x/{index}-{file_index}",) for file_index in range(50)], 1 + index % 2)
        )

    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(list_base_names, range(4)))
    assert results == [[f"{index}-{file_index}" for file_index in range(50)] for index in range(4)]


def test_killed_idle_worker_is_replaced_without_error():
    (process_id,) = map_isolated(get_process_id, [("a",)], 1)
    os.kill(process_id, signal.SIGKILL)
    assert list(map_isolated(os.path.basename, [("x/a",), ("x/b",)], 1)) == ["a", "b"]


def test_child_processes_decode_and_interpreter_exits_cleanly():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", CHILD_PROCESS_PROGRAM]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.stdout.split(), process.stderr, process.returncode) == (["before", "False", "True", "after"], "", 0)


def test_packet_loss_warning_from_worker_reaches_user(tmp_path):
    path = write_video(tmp_path / "a.mp4", [draw_indexed_frame(index, 80, 48) for index in range(120)])
    zero_packets(path, [19])
    script = (
        "import sys; from capmake.media import isolation, middle_frame;"
        "list(isolation.map_isolated(middle_frame, [(sys.argv[1],)], 1))"
    )
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert f"{path}: 1 corrupt video packet(s)" in process.stderr
