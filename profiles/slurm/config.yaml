# Submits jobs to Slurm. Each rule requests its own memory, time and GPUs; see docs/clusters.md.
executor: slurm
jobs: 20  # in the queue at once
cores: 64  # the maximum for one job
local-cores: 2  # for downloads and small steps, on the submitting node
retries: 3  # each with more memory; training resumes from its last checkpoint
keep-going: true
latency-wait: 60  # timeout in seconds for another node's files to appear
slurm-logdir: results/logs/cluster
# With no accounting database, add `slurm-status-command: squeue`. Name your account and partitions like this:
# default-resources: {slurm_account: NAME, slurm_partition: cpu}
# set-resources:
#   features: &gpu {slurm_partition: gpu}
#   train: *gpu
#   caption: *gpu
#   caption_start: *gpu
#   weight_sweep: *gpu
