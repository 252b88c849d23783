# The requests for threads, memory and GPUs that depend on the config. Constant ones are in the rules.

import sys

from capmake.backends.gpus import is_torch_cpu_only, list_visible_gpus
from capmake.metrics.spice import SPICE_MEMORY_MB
from capmake.execution.slurm import configure_gpu_option
from capmake.execution.study_lock import lock_study

MAX_THREADS = 8  # for each device
ON_CLUSTER = workflow.nodes is not None or not workflow.is_main_process

os.environ.update(CAPMAKE_PYTHON=sys.executable)  # for profiles/cluster
if ON_CLUSTER:
    try:
        configure_gpu_option()
    except CapmakeError as error:
        raise WorkflowError(str(error)) from None
if workflow.is_main_process:
    lock_study()
    if "gpu" in workflow.global_resources:  # a compute node reads the rules again, and is not told `--resources`
        os.environ.update(CAPMAKE_GPUS=str(workflow.global_resources["gpu"].value))
elif "CAPMAKE_GPUS" in os.environ:
    workflow.register_resource("gpu", int(os.getenv("CAPMAKE_GPUS")))
if not ON_CLUSTER and "gpu" not in workflow.global_resources:  # Snakemake lowers each job's request to this
    workflow.register_resource("gpu", 0 if is_torch_cpu_only() else len(list_visible_gpus()))


def scale_by_attempt(initial_request):
    """Return a resource function that multiplies `initial_request` by the attempt number."""
    return lambda wildcards, attempt: initial_request * attempt


def get_decoding_threads(wildcards):
    """Return 1 except for consensus, since the other searches take less time than importing PyTorch."""
    if PLAN.decodings[wildcards.name].search == "consensus":
        return MAX_THREADS
    return 1


def get_scoring_memory():
    """Return the megabytes for the `score` rule. SPICE's JVM runs beside the Python process."""
    memory_mb = 4000
    if "spice" in STUDY.metrics:
        memory_mb += SPICE_MEMORY_MB
    return memory_mb


def get_training_devices(wildcards):
    return PLAN.runs[wildcards.name].devices


def get_training_memory(wildcards, attempt):
    return 12000 * get_training_devices(wildcards) * attempt


def get_training_threads(wildcards):
    """Divide this machine's cores among the concurrent runs, since small models scale poorly with threads."""
    device_count = get_training_devices(wildcards)
    max_threads = MAX_THREADS * device_count
    if ON_CLUSTER:
        return max_threads
    concurrent_run_count = PLAN.count_concurrent_runs(wildcards.name)
    gpu_count = workflow.global_resources["gpu"].value
    if gpu_count:
        concurrent_run_count = min(concurrent_run_count, max(1, gpu_count // device_count))
    return max(1, min(max_threads, workflow.cores // concurrent_run_count))
