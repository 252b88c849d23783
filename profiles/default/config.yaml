# Snakemake reads this profile automatically, because it is beside the Snakefile.
rerun-incomplete: true  # a killed job resumes from its last checkpoint or shard
scheduler: greedy  # the jobs are few, so a solver would only delay them
# Not `params`: settings are input files here, and to compare params Snakemake would import pandas.
rerun-triggers: [mtime, input, code, software-env]
