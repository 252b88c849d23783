# Input functions, which look up a job's files and settings in the plan.


def get_vocabulary_path(wildcards):
    weights = PLAN.get_subword_model(wildcards.name)
    if weights:
        return f"results/subwords/{compute_digest(weights)}.json"
    return VOCABULARY


def get_feature_indexes(wildcards):
    encoders = []
    for member in PLAN.list_members(wildcards.name):
        encoders += STUDY.features[PLAN.runs[member].features]
    return expand("results/features/{encoder}.h5", encoder=encoders)


def get_member_directories(wildcards):
    return expand("results/models/{member}", member=PLAN.list_members(wildcards.name))


def get_initialization_inputs(wildcards):
    """Return the named inputs from which a run's weights are initialized."""
    start = PLAN.runs[wildcards.name].start
    if start:
        return {"parent": f"results/training/{start}.json"}
    weights = PLAN.get_word_vector_model(wildcards.name)
    if weights:
        return {"word_vectors": f"results/word_vectors/{compute_digest(weights)}.safetensors"}
    return {}


def get_sweep_results(wildcards):
    return expand("results/sweeps/{sweep}.json", sweep=PLAN.runs[wildcards.name].tuned_by.values())


def get_weight_sweep_results(wildcards):
    return expand("results/sweeps/{sweep}.json", sweep=PLAN.ensembles[wildcards.name].tuned_by or [])


def get_trial_records(wildcards):
    return expand("results/training/{trial}.json", trial=PLAN.sweeps[wildcards.name])


def get_swept_key(wildcards):
    (swept_key,) = STUDY.sweeps[wildcards.name].vary
    return swept_key


def get_weight_trials(wildcards):
    return list(map(dump_section, PLAN.weight_sweeps[wildcards.name]))


def get_decoding(wildcards):
    return PLAN.decodings[wildcards.name].to_dict()


def get_export_decoding(wildcards):
    """Return the search that selects the exported epoch, or None for a sweep trial, which is not exported."""
    if wildcards.name in PLAN.trained:
        return get_decoding(wildcards)
    return None


def get_language_model(wildcards):
    return LANGUAGE_MODELS[wildcards.key]


def list_drop_worst_runs():
    names = []
    for name in PLAN.trained:
        run = PLAN.runs[name]
        if run.drop_worst or "drop_worst" in run.tuned_by:
            names.append(name)
    return names
