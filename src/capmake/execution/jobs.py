"""Run one job of the workflow: call a stage's function with logging, GPU allocation and a record of resource usage."""

import gc
import logging
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, validate_call

from capmake.backends.gpus import is_torch_cpu_only
from capmake.errors import CapmakeError
from capmake.execution.arguments import bind_arguments
from capmake.execution.gpus import claim_gpus
from capmake.execution.job_records import record_job
from capmake.execution.usage import get_peak_megabytes
from capmake.utils.files import DISK_FULL_ERRNOS, read_json, write_json
from capmake.utils.package_paths import PACKAGE_DIRECTORY
from capmake.utils.plugins import load_plugins

log = logging.getLogger("capmake")

# The package goes last on the path, since a conda environment has the dependencies but not the package.
WORKER_SCRIPT = """
import os, sys
sys.path.append(os.environ["CAPMAKE_HOME"])
from capmake.execution.jobs import run_worker
run_worker()
"""
PARENT_POLL_INTERVAL_SECONDS = 0.5


class Job(BaseModel):
    rule: str
    call: str  # module:function
    arguments: dict[str, Any]  # the named inputs and outputs
    context: dict[str, Any]  # the wildcards and `threads`
    log: Path
    gpus: int | None = None  # None for a rule that never uses a GPU
    plugins: list[str] = []

    @classmethod
    def from_snakemake(cls, rule: str, job: Any) -> Self:
        """Convert the `snakemake` object of a rule's script."""
        return cls(
            rule=rule,
            call=job.params.call,
            arguments=dict(job.input.items()) | dict(job.output.items()),
            context=dict(job.wildcards.items()) | {"threads": job.threads},
            log=job.log[0],
            gpus=job.resources.get("gpu"),
            plugins=job.params.plugins,
        )

    def read_arguments(self) -> dict[str, Any]:
        """Return `arguments` and the settings in the input file `config`."""
        if "config" not in self.arguments:
            return self.arguments
        return self.arguments | read_json(Path(self.arguments["config"]))


def run_job(job: Job) -> None:
    """Run `job` in this process or under torchrun, and write its time and memory beside its log."""
    start_time = time.time()
    with _log_to_file(job.log), ExitStack() as stack:
        if "stamp" in job.arguments:
            stack.enter_context(record_job(Path(job.arguments["stamp"])))
        gpu_count = 0
        if job.gpus is not None:
            gpu_count = stack.enter_context(claim_gpus(job.gpus))
        log.info("Started at %s on %s by %s", time.strftime("%F %T"), os.uname().nodename, sys.executable)
        if gpu_count and is_torch_cpu_only():
            raise CapmakeError(
                f"The job holds {gpu_count} GPU(s), and the CPU-only build of PyTorch is installed. "
                "Install the CUDA build, or add `--resources gpu=0` to compute on the CPU."
            )
        process_count = gpu_count or job.read_arguments().get("run", {}).get("devices", 1)
        if process_count > 1:
            _launch_workers(job, process_count)
        else:
            _call_stage(job)
        usage = {
            "rule": job.rule,
            "name": job.context.get("name"),
            "began": start_time,
            "seconds": time.time() - start_time,
            "megabytes": get_peak_megabytes(),
        }
        write_json(job.log.with_suffix(".usage.json"), usage)
    gc.freeze()  # skips the garbage collection at exit


def _call_stage(job: Job) -> None:
    gc.set_threshold(100_000)  # importing PyTorch allocates a million objects, and collecting them takes a second
    load_plugins(job.plugins)
    function = pkgutil.resolve_name(job.call)
    keywords = bind_arguments(function, job.read_arguments(), job.context)
    # pydantic converts the strings and dicts to the types in the function's annotations.
    validate_call(function)(**keywords)


@contextmanager
def _log_to_file(log_path: Path, level: int = logging.INFO) -> Iterator[None]:
    """Log to `log_path`, and warnings and errors also to stderr. Log an exception and exit with status 1."""
    file_handler = logging.FileHandler(log_path, "a", "utf-8")
    stderr_handler = logging.StreamHandler()
    stderr_handler.setLevel(logging.WARNING)
    logging.basicConfig(handlers=[stderr_handler, file_handler], format="%(message)s")
    logging.raiseExceptions = False  # a full disk is reported below
    log.setLevel(level)
    try:
        yield
    except CapmakeError as error:
        log.error("\nError: %s\n", error)
        sys.exit(1)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            log.error("\nError: %s. Free some space, and run again.\n", error)
        else:
            log.exception("Unexpected error")
        sys.exit(1)


def _launch_workers(job: Job, process_count: int) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ["OMP_NUM_THREADS"] = str(max(1, job.context["threads"] // process_count))
    os.environ["CAPMAKE_JOB"] = job.model_dump_json()
    os.environ["CAPMAKE_HOME"] = str(PACKAGE_DIRECTORY.parent)
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={process_count}"]
    try:
        run.run(run.parse_args([*options, "--no-python", sys.executable, "-c", WORKER_SCRIPT]))
    except (ChildFailedError, SignalException):
        raise CapmakeError(f"The job's {process_count} processes ended early. See {job.log} for the cause.") from None


def _terminate_when_orphaned(parent_pid: int) -> None:
    """Send SIGTERM to this process once its parent exits. torchrun starts each worker in a new session."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def run_worker() -> None:
    """Run the job in `CAPMAKE_JOB` as one of torchrun's workers. Ranks other than 0 log only errors."""
    threading.Thread(target=_terminate_when_orphaned, args=[os.getppid()], daemon=True).start()
    job = Job.model_validate_json(os.environ["CAPMAKE_JOB"])
    log_level = logging.INFO if os.environ["RANK"] == "0" else logging.ERROR
    with _log_to_file(job.log, log_level):
        _call_stage(job)
