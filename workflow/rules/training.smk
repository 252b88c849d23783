rule train:
    input:
        unpack(get_initialization_inputs),
        frame_index=INDEX,
        captions=CAPTIONS,
        vocabulary=get_vocabulary_path,
        features=get_feature_indexes,
        sweeps=get_sweep_results,
        frequencies=FREQUENCIES,
        config=config_slice(
            run=lambda wildcards: dump_section(PLAN.runs[wildcards.name]),
            bad_endings=STUDY.bad_endings,
            runs="results/runs",
            curves=lambda wildcards: f"results/tensorboard/{wildcards.name}",
            reuse_runs=STUDY.reuse_runs,
            starts=lambda wildcards: PLAN.list_start_epochs(wildcards.name),
            checkpoints=dump_section(STUDY.checkpoints),
            decoding=get_export_decoding,
        ),
    output:
        output_path="results/training/{name}.json",
    log:
        "results/logs/train/{name}.log",
    conda:
        ENVIRONMENT
    threads: get_training_threads
    resources:
        mem_mb=get_training_memory,
        runtime="24h",  # a retry resumes
        gpu=get_training_devices,
        nodes=1,
    params:
        call="capmake.stages.train:run_experiment",
    script:
        CALL


rule sweep:
    input:
        trial_paths=get_trial_records,
        config=config_slice(setting=get_swept_key),
    output:
        output_path="results/sweeps/{name}.json",
    log:
        "results/logs/sweep/{name}.log",
    wildcard_constraints:
        name=get_name_pattern(PLAN.sweeps),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=500,
        runtime="5m",
    params:
        call="capmake.stages.sweep:select_best_trial",
    script:
        CALL


rule export:
    input:
        record="results/training/{name}.json",
        vocabulary=get_vocabulary_path,
        frequencies=FREQUENCIES,
        features=get_feature_indexes,
        config=config_slice(decoding=get_decoding, bad_endings=STUDY.bad_endings, tokeniser=STUDY.tokeniser),
    output:
        output_path=directory("results/models/{name}"),
    log:
        "results/logs/export/{name}.log",
    wildcard_constraints:
        name=get_name_pattern(PLAN.runs),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=1000,
        runtime="10m",
    params:
        call="capmake.stages.export:export_model",
    script:
        CALL


rule dropped:
    input:
        record="results/training/{name}.json",
        frame_index=INDEX,
        captions=CAPTIONS,
    output:
        output_path="results/dropped/{name}.parquet",
    log:
        "results/logs/dropped/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=4000,
        runtime="30m",
    params:
        call="capmake.stages.dropped:list_dropped",
    script:
        CALL
