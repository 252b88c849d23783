"""Measure a job's peak memory."""

import resource
import sys
from pathlib import Path


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process or its largest child, such as a JVM, whichever is greater."""
    child_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if sys.platform != "linux":  # macOS reports bytes, and Linux kilobytes
        process_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return max(process_peak, child_peak) / 1e6
    # On Linux `ru_maxrss` is inherited across exec, so it would include Snakemake's memory.
    status = Path("/proc/self/status").read_text()
    process_peak = int(status.partition("VmHWM:")[2].split()[0])
    return max(process_peak, child_peak) / 1e3
