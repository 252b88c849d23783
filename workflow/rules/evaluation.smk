rule caption:
    input:
        model="results/models/{name}",
        frame_index=INDEX,
        captions=CAPTIONS,
        features=get_feature_indexes,
    output:
        output_paths=expand("results/captions/{{name}}/{split}.json", split=SCORED_SPLITS),
        hardware="results/decoded/{name}.json",
    log:
        "results/logs/caption/{name}.log",
    conda:
        ENVIRONMENT
    threads: get_decoding_threads
    resources:
        mem_mb=scale_by_attempt(4000),
        runtime=scale_by_attempt(120),
        gpu=1,
    params:
        call="capmake.stages.caption:caption_splits",
    script:
        CALL


use rule caption as caption_start with:
    input:
        unpack(get_initialization_inputs),
        model="results/models/{name}",
        record="results/training/{name}.json",
        frame_index=INDEX,
        captions=CAPTIONS,
        features=get_feature_indexes,
    output:
        output_path="results/starts/{name}.json",
    log:
        "results/logs/caption_start/{name}.log",
    params:
        call="capmake.stages.caption:caption_start",


rule looks:
    input:
        model="results/models/{name}",
        model_captions="results/captions/{name}/test.json",
        frame_index=INDEX,
        captions=CAPTIONS,
        features=get_feature_indexes,
    output:
        output_path="results/looks/{name}.json",
    log:
        "results/logs/looks/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=4000,
        runtime="20m",
        gpu=0,
    params:
        call="capmake.stages.looks:record_attention_maps",
    script:
        CALL


rule score:
    input:
        systems=expand("results/captions/{name}/{split}.json", name=PLAN.reported, split=SCORED_SPLITS),
        at_start=expand("results/starts/{name}.json", name=PLAN.list_runs_with_start_captions()),
        frame_index=INDEX,
        captions=CAPTIONS,
        config=config_slice(
            metrics=STUDY.metrics,
            bad_endings=STUDY.bad_endings,
            tokeniser=STUDY.tokeniser,
            starts={name: PLAN.list_base_models(name) for name in PLAN.reported},
        ),
    output:
        scores="results/scores.csv",
        item_scores="results/item_scores.parquet",
        comparisons="results/comparisons.json",
    log:
        "results/logs/score.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(get_scoring_memory()),
        runtime=scale_by_attempt(120),
    params:
        call="capmake.stages.score:score_study",
    script:
        CALL
