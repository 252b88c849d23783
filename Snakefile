from snakemake.utils import min_version

from capmake.config.loader import read_yaml
from capmake.errors import CapmakeError

min_version("9.27")

# Snakemake merges config files, so the demo would leak into a preset if it were always loaded.
DEFAULT_CONFIG_PATH = "config.yaml"
if not os.path.exists(DEFAULT_CONFIG_PATH):
    DEFAULT_CONFIG_PATH = os.path.join(workflow.basedir, "config.yaml")
try:  # Snakemake accepts duplicate keys, and has no limits on size or depth
    for config_path in workflow.overwrite_configfiles or [DEFAULT_CONFIG_PATH]:
        read_yaml(Path(config_path))
except CapmakeError as error:
    raise WorkflowError(str(error)) from None
if not workflow.overwrite_configfiles:

    configfile: DEFAULT_CONFIG_PATH


include: "workflow/rules/common.smk"
include: "workflow/rules/settings.smk"
include: "workflow/rules/file_states.smk"
include: "workflow/rules/inputs.smk"
include: "workflow/rules/resources.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/media.smk"
include: "workflow/rules/features.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/ensembles.smk"
include: "workflow/rules/evaluation.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/stamps.smk"


for stage_rule in workflow.rules:
    add_stamp_input(stage_rule)
    stage_rule.set_params(plugins=STUDY.plugins)


onstart:
    write_json(Path("results/settings/runs.json"), list(PLAN.runs))  # for `capmake clean`


rule all:
    default_target: True
    input:
        "results/report.html",
