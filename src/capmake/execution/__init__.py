"""Run a study: check its inputs, execute its jobs, allocate GPUs and hold locks."""
