# The input `config`, a JSON file with the rule's slice of the config.
# Snakemake detects a change in `params` only while its metadata in .snakemake exists.

import json


def register_input(path):
    """Return `path`, which planning has just written. Snakemake may already have cached a listing of its directory."""
    workflow.iocache.exists_local[str(path)] = True
    return str(path)


def config_slice(**settings):
    """Return an input function that writes `settings` to a file named after their digest.

    Each of `settings` is a JSON value, or a function of the wildcards that returns one.
    """

    def get_settings_path(wildcards):
        values = dict(settings)
        for key, value in settings.items():
            if callable(value):
                values[key] = value(wildcards)
        digest = compute_digest(json.dumps(values))  # of the text, since the order of datasets and experiments matters
        path = Path(f"results/settings/{digest}.json")
        if not path.exists():
            write_json(path, values)
        return register_input(path)

    return get_settings_path


def dump_section(section):
    """Convert a config section to JSON values."""
    return section.model_dump(mode="json")
