"""Request GPUs from Slurm with `--gres`, which every select plugin supports.

Snakemake's executor passes the `gpu` resource as `--gpus` to both `sbatch` and `srun`, and has no setting for that.
Only `select/cons_tres` accepts that option, and it may then spread a job's GPUs over several nodes. Rules cannot
declare `gres` instead: Snakemake counts and limits only integer resources, as in `--resources gpu=0`.
"""

import os
from typing import Any

from capmake.errors import CapmakeError, format_unknown_choice

OPTION_VARIABLE = "CAPMAKE_SLURM_GPU_OPTION"
GPU_OPTIONS = ("gres", "gpus")


def configure_gpu_option() -> None:
    """Replace the executor plugins' GPU option formatters, unless `CAPMAKE_SLURM_GPU_OPTION` is `gpus`."""
    option = os.environ.get(OPTION_VARIABLE, "gres")
    if option not in GPU_OPTIONS:
        raise CapmakeError(f"{OPTION_VARIABLE}: {format_unknown_choice('option', option, GPU_OPTIONS)}")
    if option == "gpus":
        return

    import snakemake_executor_plugin_slurm as batch_executor
    import snakemake_executor_plugin_slurm_jobstep as step_executor

    batch_executor.set_gres_string = format_batch_option
    step_executor.get_gpu_setting = format_step_option


def format_batch_option(job: Any) -> str:
    """Return one `--gres` option for the `gres`, `gpu` and `gpu_model` resources. GPUs in `gres` take precedence."""
    from snakemake_executor_plugin_slurm.utils import set_gres_string

    options = dict(option.split("=") for option in set_gres_string(job).split())
    requests = []
    if "--gres" in options:
        requests.append(options["--gres"])
    gres_name = options.get("--gres", "").partition(":")[0]
    if "--gpus" in options and gres_name != "gpu" and job.resources.get("gpu") != 0:
        requests.append(f"gpu:{options['--gpus']}")
    if not requests:
        return ""
    return f" --gres={','.join(requests)}"


def format_step_option(job: Any) -> str:
    """Return no option, since a job step inherits the generic resources of its job."""
    return ""
