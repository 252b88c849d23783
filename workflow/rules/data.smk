if STUDY.generate:

    rule generate:
        input:
            config=config_slice(settings=dump_section(STUDY.generate)),
        output:
            stills=directory("results/generated/stills"),
            clips=directory("results/generated/clips"),
            still_captions="results/generated/stills.csv",
            clip_captions="results/generated/clips.csv",
        log:
            "results/logs/generate.log",
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            mem_mb=1000,
            runtime="30m",
        params:
            call="capmake.stages.generate:generate_data",
        script:
            CALL


checkpoint download:
    input:
        config=config_slice(
            data=str(STUDY.data.expanduser()),
            downloads={str(path): dump_section(source) for path, source in STUDY.downloads.items()},
            datasets={name: dump_section(dataset) for name, dataset in STUDY.datasets.items()},
            max_unreadable=STUDY.max_unreadable,
        ),
    output:
        output_path=RECEIPT,
    log:
        "results/logs/download.log",
    localrule: True  # compute nodes often have no network
    conda:
        ENVIRONMENT
    resources:
        mem_mb=4000,
        runtime="7d",
    params:
        call="capmake.stages.download:download_data",
    script:
        CALL


# `hold_out` groups near-duplicates before it splits. The media rule then finds those files in the store's cache.
MANIFEST_DECODES_MEDIA = any(dataset.hold_out and dataset.media for dataset in STUDY.datasets.values())


rule manifest:
    input:
        rerun_on=get_generated_annotations,
        config=config_slice(
            datasets={name: dump_section(dataset) for name, dataset in STUDY.datasets.items()},
            max_unreadable=STUDY.max_unreadable,
            tokeniser=STUDY.tokeniser,
            store=STORE,
            rerun_on=get_dataset_states,
        ),
    output:
        items_table="results/manifest/items.parquet",
        captions=CAPTIONS,
        summary="results/manifest/summary.json",
    log:
        "results/logs/manifest.log",
    conda:
        ENVIRONMENT
    threads: MAX_THREADS if MANIFEST_DECODES_MEDIA else 1
    resources:
        mem_mb=scale_by_attempt(8000),
        runtime="8h" if MANIFEST_DECODES_MEDIA else scale_by_attempt(60),
    params:
        call="capmake.stages.manifest:build_manifest",
    script:
        CALL


rule vocabulary:
    input:
        frame_index=INDEX,
        captions=CAPTIONS,
        config=config_slice(settings=dump_section(STUDY.vocabulary)),
    output:
        output_path=VOCABULARY,
    log:
        "results/logs/vocabulary.log",
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=4000,
        runtime="10m",
    params:
        call="capmake.stages.vocabulary:build_vocabulary",
    script:
        CALL


rule subwords:
    input:
        frame_index=INDEX,
        captions=CAPTIONS,
        config=config_slice(weights=get_language_model, rerun_on=get_language_model_state),
    output:
        output_path="results/subwords/{key}.json",
    log:
        "results/logs/subwords/{key}.log",
    priority: 2
    localrule: True  # it downloads the language model
    conda:
        ENVIRONMENT
    resources:
        mem_mb=4000,
        runtime="30m",
    params:
        call="capmake.stages.subwords:select_subwords",
    script:
        CALL


rule word_vectors:
    input:
        vocabulary=VOCABULARY,
        config=config_slice(weights=get_language_model, rerun_on=get_language_model_state),
    output:
        output_path="results/word_vectors/{key}.safetensors",
    log:
        "results/logs/word_vectors/{key}.log",
    priority: 2
    localrule: True  # it downloads the language model
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
        runtime="30m",
    params:
        call="capmake.stages.word_vectors:extract_word_vectors",
    script:
        CALL


rule frequencies:
    input:
        frame_index=INDEX,
        captions=CAPTIONS,
    output:
        output_path=FREQUENCIES,
    log:
        "results/logs/frequencies.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(8000),
        runtime=scale_by_attempt(30),
    params:
        call="capmake.stages.frequencies:count_frequencies",
    script:
        CALL
