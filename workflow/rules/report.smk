rule report:
    input:
        rerun_on=[  # the report finds these below results/
            "results/scores.csv",
            "results/item_scores.parquet",
            "results/comparisons.json",
            *expand("results/training/{name}.json", name=PLAN.trained),
            *expand("results/models/{name}", name=PLAN.reported),
            *expand("results/decoded/{name}.json", name=PLAN.reported),
            *expand("results/dropped/{name}.parquet", name=list_drop_worst_runs()),
            *expand("results/sweeps/{name}.json", name=[*PLAN.sweeps, *PLAN.weight_sweeps]),
            *expand("results/features/{name}.h5", name=PLAN.get_feature_sets_by_encoder(STUDY)),
            INDEX,
            CAPTIONS,
            "results/media/thumbnails.parquet",
            "results/manifest/summary.json",
            "results/media/problems.json",
            *expand("results/looks/{name}.json", name=PLAN.list_attention_experiments(STUDY)),
        ],
        # A report is shared, and a download URL may contain an access token.
        config=config_slice(raw_config={key: value for key, value in config.items() if key != "downloads"}),
    output:
        output_path="results/report.html",
        archive="results/exhibits.zip",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
        runtime="10m",
    params:
        call="capmake.stages.report:write_report",
    script:
        CALL


rule exhibit:
    input:
        archive="results/exhibits.zip",
    output:
        output_path="results/{exhibit}",
    log:
        "results/logs/exhibit/{exhibit}.log",
    wildcard_constraints:
        exhibit=r"figures/\w+\.svg|tables/\w+\.(csv|tex)",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=500,
        runtime="5m",
    params:
        call="capmake.stages.exhibit:extract_exhibit",
    script:
        CALL
