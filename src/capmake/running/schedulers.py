"""Submit, query and cancel the jobs of profiles/cluster on PBS (Pro, OpenPBS), Grid Engine and LSF.

submit RULE THREADS MEGABYTES MINUTES GPUS [OPTION...] SCRIPT   prints the job ID; options go to the scheduler
status ID                                                       prints running, success or failed
cancel ID...
"""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from capmake.errors import format_unknown_choice

LOG_DIRECTORY = Path("results/logs/cluster")
SCHEDULERS = ("pbs", "sge", "lsf")


class JobRequest(NamedTuple):
    rule: str
    thread_count: int
    memory_mb: int
    minutes: int
    gpu_count: int

    def format_time_limit(self) -> str:
        """Return `minutes` as H:MM."""
        return f"{self.minutes // 60}:{self.minutes % 60:02}"


def find_scheduler() -> str:
    """Return the scheduler that `CAPMAKE_SCHEDULER` names, or else the one that is installed."""
    if "CAPMAKE_SCHEDULER" in os.environ:
        name = os.environ["CAPMAKE_SCHEDULER"]
        if name not in SCHEDULERS:
            sys.exit(f"CAPMAKE_SCHEDULER: {format_unknown_choice('scheduler', name, SCHEDULERS)}")
        return name
    if shutil.which("bsub"):
        return "lsf"
    if "SGE_ROOT" in os.environ:
        return "sge"
    return "pbs"


def submit_job(scheduler: str, request: JobRequest, extra_arguments: list[str]) -> str:
    """Submit a job and return its ID. `extra_arguments` are the site's options, followed by the job script."""
    LOG_DIRECTORY.mkdir(parents=True, exist_ok=True)
    build_command = {"pbs": _build_pbs_command, "sge": _build_sge_command, "lsf": _build_lsf_command}[scheduler]
    command = build_command(request, f"{LOG_DIRECTORY.absolute()}/")
    output = subprocess.run([*command, *extra_arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
    if scheduler == "lsf":
        return str(re.findall(r"Job <(\d+)>", output)[0])
    return output.split()[-1]


def _build_pbs_command(request: JobRequest, log_prefix: str) -> list[str]:
    chunk = f"select=1:ncpus={request.thread_count}:mem={request.memory_mb}mb"
    if request.gpu_count:
        chunk += f":ngpus={request.gpu_count}"
    walltime = f"walltime={request.format_time_limit()}:00"
    return ["qsub", "-V", "-N", request.rule, "-j", "oe", "-o", log_prefix, "-l", walltime, "-l", chunk]


def _build_sge_command(request: JobRequest, log_prefix: str) -> list[str]:
    slot_memory_mb = math.ceil(request.memory_mb / request.thread_count)
    resources = f"h_rt={request.format_time_limit()}:00,mem_free={slot_memory_mb}M"
    if request.gpu_count:
        resources += f",gpu={request.gpu_count}"
    command = ["qsub", "-terse", "-V", "-cwd", "-S", "/bin/sh", "-N", request.rule, "-j", "y", "-o", log_prefix]
    command += ["-l", resources]
    if request.thread_count > 1:
        command += ["-pe", os.environ.get("CAPMAKE_SGE_PE", "smp"), str(request.thread_count)]
    return command


def _build_lsf_command(request: JobRequest, log_prefix: str) -> list[str]:
    command = ["bsub", "-J", request.rule, "-o", f"{log_prefix}%J.log"]
    command += ["-n", str(request.thread_count), "-W", request.format_time_limit()]
    command += ["-M", f"{request.memory_mb}MB", "-R", f"span[hosts=1] rusage[mem={request.memory_mb}MB]"]
    if request.gpu_count:
        command += ["-gpu", f"num={request.gpu_count}"]
    return command


def get_status(scheduler: str, job_id: str) -> str:
    """Return "running", "success" or "failed". A failed query gives "running", so that no job is submitted twice."""
    if scheduler == "lsf":
        state = _query_scheduler("bjobs", "-noheader", "-o", "stat", job_id)
        return {"DONE": "success", "EXIT": "failed"}.get(state, "running")
    if scheduler == "sge":
        return _get_sge_status(job_id)
    return _get_pbs_status(job_id)


def _get_pbs_status(job_id: str) -> str:
    output = _query_scheduler("qstat", "-x", "-f", job_id)
    if "job_state = F" not in output:
        return "running"
    exit_codes = re.findall(r"Exit_status = (-?\d+)", output)
    if not exit_codes or any(map(int, exit_codes)):  # a job that never started has no exit status
        return "failed"
    return "success"


def _get_sge_status(job_id: str) -> str:
    queue_entry = _query_scheduler("qstat", "-j", job_id)
    if "error reason" in queue_entry:  # the job would stay in the queue indefinitely
        _query_scheduler("qdel", job_id)
        return "failed"
    if queue_entry:
        return "running"
    accounting = _query_scheduler("qacct", "-j", job_id)
    last_record_codes = re.findall(r"^(?:failed|exit_status) +(\d+)", accounting, re.MULTILINE)[-2:]
    if not last_record_codes:
        return "running"
    if any(map(int, last_record_codes)):
        return "failed"
    return "success"


def _query_scheduler(*command: str) -> str:
    """Run `command` and return its output, or an empty string if it fails."""
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        return ""
    return process.stdout.strip()


def main(action: str, *arguments: str) -> None:
    scheduler = find_scheduler()
    if action == "submit":
        request = JobRequest(arguments[0], *map(int, arguments[1:5]))
        print(submit_job(scheduler, request, list(arguments[5:])))
    elif action == "status":
        print(get_status(scheduler, *arguments))
    elif action != "cancel":
        sys.exit(format_unknown_choice("action", action, ["submit", "status", "cancel"]))
    elif scheduler == "lsf":
        _query_scheduler("bkill", *arguments)
    else:
        _query_scheduler("qdel", *arguments)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error}. CAPMAKE_SCHEDULER may name the scheduler: {', '.join(SCHEDULERS)}.")
