rule weight_sweep:
    input:
        members=get_member_directories,
        frame_index=INDEX,
        captions=CAPTIONS,
        features=get_feature_indexes,
        config=config_slice(trial_configs=get_weight_trials, decoding=get_decoding),
    output:
        output_path="results/sweeps/{name}.json",
    log:
        "results/logs/sweep/{name}.log",
    wildcard_constraints:
        name=get_name_pattern(PLAN.weight_sweeps),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(8000),
        runtime=scale_by_attempt(480),
        gpu=1,
    params:
        call="capmake.stages.weight_sweep:sweep_weights",
    script:
        CALL


rule ensemble:
    input:
        members=get_member_directories,
        sweeps=get_weight_sweep_results,
        config=config_slice(
            ensemble=lambda wildcards: dump_section(PLAN.ensembles[wildcards.name]), decoding=get_decoding
        ),
    output:
        output_path=directory("results/models/{name}"),
    log:
        "results/logs/export/{name}.log",
    wildcard_constraints:
        name=get_name_pattern(PLAN.ensembles),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=1000,
        runtime="10m",
    params:
        call="capmake.stages.export:export_ensemble",
    script:
        CALL
