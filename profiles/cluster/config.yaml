# Submits jobs to PBS, Grid Engine or LSF. Each rule requests its own memory, time and GPUs; see docs/clusters.md.
executor: cluster-generic
jobs: 20  # in the queue at once
cores: 64  # the maximum for one job
local-cores: 2  # for downloads and small steps, on the submitting node
retries: 3  # each with more memory; training resumes from its last checkpoint
keep-going: true
latency-wait: 60  # timeout in seconds for another node's files to appear
max-status-checks-per-second: 0.5
default-resources: {gpu: 0}
# The Snakefile sets CAPMAKE_PYTHON. Add your site's options, such as `-q gpu`, to the end of the first command.
cluster-generic-submit-cmd: >-
  "$CAPMAKE_PYTHON" -m capmake.running.schedulers submit {rule} {threads} {resources.mem_mb} {resources.runtime} {resources.gpu}
cluster-generic-status-cmd: '"$CAPMAKE_PYTHON" -m capmake.running.schedulers status'
cluster-generic-cancel-cmd: cancel.sh
