rule media:
    input:
        items_table="results/manifest/items.parquet",
        config=config_slice(
            store=STORE,
            max_unreadable=STUDY.max_unreadable,
            rerun_on=get_media_states,
        ),
    output:
        frame_index=INDEX,
        thumbnails="results/media/thumbnails.parquet",
        summary="results/media/problems.json",
    log:
        "results/logs/media.log",
    conda:
        ENVIRONMENT
    threads: MAX_THREADS
    resources:
        mem_mb=scale_by_attempt(8000),
        runtime="8h",  # a retry resumes
    params:
        call="capmake.stages.media:build_index",
    script:
        CALL
