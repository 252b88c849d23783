# The validated config, and the paths that the rules share. The rule files must not import PyTorch, which takes seconds.

import functools
import re

from snakemake.exceptions import WorkflowError

from capmake.config import check_config
from capmake.errors import CapmakeError
from capmake.execution.preflight import check_inputs
from capmake.utils.files import compute_digest, write_json

try:
    STUDY, PLAN = check_config(config)  # which also loads the plug-ins
    check_inputs(STUDY)  # not in an input function, whose error Snakemake ignores where the output exists
except CapmakeError as error:
    raise WorkflowError(str(error)) from None

STORE = str(STUDY.store.expanduser())
SCORED_SPLITS = ["val", "test"]
LANGUAGE_MODELS = {compute_digest(weights): weights for weights in PLAN.list_language_models()}

CALL = "../scripts/call.py"
ENVIRONMENT = "../../envs/capmake.yaml"

RECEIPT = "results/downloads/receipt.json"
INDEX = "results/media/index.parquet"
CAPTIONS = "results/manifest/captions.parquet"
VOCABULARY = "results/vocabulary.json"
FREQUENCIES = "results/frequencies.safetensors"


def get_name_pattern(names):
    """Return a regular expression that matches exactly `names`."""
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    name=get_name_pattern([*STUDY.encoders, *PLAN.runs, *PLAN.ensembles, *PLAN.sweeps, *PLAN.weight_sweeps]),
