#!/bin/sh
# Snakemake starts its cancel command without a shell, so that must be one file.
exec "$CAPMAKE_PYTHON" -m capmake.running.schedulers cancel "$@"
