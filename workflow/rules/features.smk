from capmake.utils.revisions import pin_earlier_outputs

pin_earlier_outputs(Path("results"), PLAN.list_language_models())


rule weights:
    input:
        config=config_slice(
            encoder=lambda wildcards: dump_section(STUDY.encoders[wildcards.name]), rerun_on=get_encoder_state
        ),
    output:
        output_path="results/encoders/{name}.json",
    log:
        "results/logs/weights/{name}.log",
    priority: 2  # missing weights should stop the run before any long work
    localrule: True  # compute nodes often have no network
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,  # under `architecture: auto` it imports PyTorch, to measure the image processor
        runtime="30m",
    params:
        call="capmake.stages.weights:write_recipe",
    script:
        CALL


rule features:
    input:
        frame_index=INDEX,
        recipe_file="results/encoders/{name}.json",
        config=config_slice(store=STORE),
    output:
        output_path="results/features/{name}.h5",
    log:
        "results/logs/features/{name}.log",
    conda:
        ENVIRONMENT
    threads: MAX_THREADS
    resources:
        mem_mb=scale_by_attempt(8000),
        runtime="24h",  # a retry resumes
        gpu=1,
    params:
        call="capmake.stages.features:extract_features",
    script:
        CALL
