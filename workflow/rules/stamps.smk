# The input `stamp`, which reruns a job when its code or the set of its inputs changes.
# src/capmake/execution/job_records.py describes the mechanism.

from capmake.config.encoders import ImportedFeaturesConfig
from capmake.config.metric_names import EPOCH_METRICS
from capmake.execution.job_records import has_matching_record, reset_future_mtimes, write_stamp
from capmake.registry import DECODERS, ENCODERS, METRICS
from capmake.utils.fingerprint import compute_code_fingerprint

DECODER_RULES = ("train", "caption", "caption_start", "looks", "weight_sweep")

get_code_fingerprint = functools.cache(compute_code_fingerprint)


def get_components(rule_name, wildcards):
    """Return the registered components whose code a job runs."""
    components = list(map(METRICS.get_component, get_metric_names(rule_name, wildcards)))
    if rule_name in DECODER_RULES:
        for member in PLAN.list_members(wildcards.name):
            components.append(DECODERS.get_component(PLAN.runs[member].model.architecture))
    if rule_name in ("weights", "features"):
        encoder = STUDY.encoders[wildcards.name]
        if not isinstance(encoder, ImportedFeaturesConfig):
            components.append(ENCODERS.get_component(encoder.architecture))
    return tuple(components)


def get_metric_names(rule_name, wildcards):
    if rule_name == "train":
        run = PLAN.runs[wildcards.name]
        return [*EPOCH_METRICS, *run.reward, run.select]
    if rule_name == "weight_sweep":
        return [*EPOCH_METRICS, PLAN.weight_sweeps[wildcards.name][0].select]
    if rule_name == "score":
        return STUDY.metrics
    return []


def add_stamp_input(stamped_rule):
    """Add the input `stamp` to `stamped_rule`. Its input function forces each job whose record does not match."""
    entry_module = stamped_rule.params.call.partition(":")[0]
    is_expanding = False

    def get_stamp(wildcards):
        nonlocal is_expanding
        if is_expanding:  # `expand_input` calls this function too
            return []
        is_expanding = True
        try:
            inputs = stamped_rule.expand_input(wildcards)[0]
        finally:
            is_expanding = False
        if RECEIPT in inputs:  # the placeholder for inputs that are known only after the download
            wait_for_downloads()
        fingerprint = get_code_fingerprint(entry_module, get_components(stamped_rule.name, wildcards))
        log_path = Path(stamped_rule.expand_log(wildcards)[0])
        input_paths = list(map(str, inputs))
        stamp_path = write_stamp(log_path, input_paths, fingerprint)
        if workflow.is_main_process:
            reset_future_mtimes(input_paths)
            if not has_matching_record(stamp_path):
                output_paths = stamped_rule.expand_output(wildcards)[0]
                workflow.dag.forcefiles.update(filter(os.path.exists, output_paths))
        return register_input(stamp_path)

    stamped_rule.set_input(stamp=get_stamp)
