"""The settings that a score depends on besides the text. Equal signatures mean comparable scores."""

from collections.abc import Sequence

from capmake import __version__
from capmake.metrics.scorer import load_metric_class
from capmake.registry import METRICS
from capmake.utils.files import compute_digest


def format_signature(
    metric_names: Sequence[str], tokenizer_name: str, corpus: list[list[str]], resample_count: int, seed: int
) -> str:
    """Return the signature, which does not depend on the order of `metric_names` or of `corpus`."""
    fields = {"capmake": __version__, "tokeniser": tokenizer_name}
    for name in sorted(metric_names, key=METRICS.list_names().index):
        fields.update(load_metric_class(name).signature)
    if "cider" in fields:
        fields["frequencies"] = "references"
        if corpus:
            corpus_digest = compute_digest(sorted(map(sorted, corpus)))
            fields["frequencies"] = f"corpus-{corpus_digest[:8]}"
    if resample_count:
        fields["resamples"] = str(resample_count)
        fields["seed"] = str(seed)
    return "|".join(f"{key}:{value}" for key, value in fields.items())
