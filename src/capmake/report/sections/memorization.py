"""The memorization section: test captions that also occur in the training split."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np

from capmake.report.components import COUNT_FORMAT, GENERAL_FORMAT, PERCENT_FORMAT, Table
from capmake.report.results import Results

MAX_FREQUENT_CAPTIONS = 10


def build_memorization(results: Results) -> Iterator[Table]:
    counts = Counter(chain.from_iterable(results.train.references))
    frequent_counts = {caption: count for caption, count in counts.most_common(MAX_FREQUENT_CAPTIONS) if count > 1}
    yield _build_frequency_table(results, frequent_counts)
    yield _build_match_table(results, list(frequent_counts))


def find_exact_matches(results: Results, model: str) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of test items whose caption equals a reference: those in the training split, and the others."""
    is_reference = []
    is_training_caption = []
    for caption, references in zip(results.item_scores[model]["tokens"], results.test.references, strict=True):
        is_reference.append(caption in references)
        is_training_caption.append(caption in results.training_captions)
    match_mask = np.array(is_reference)
    training_mask = np.array(is_training_caption)
    return match_mask & training_mask, match_mask & ~training_mask


def _build_frequency_table(results: Results, training_counts: dict[str, int]) -> Table:
    best_model = results.comparisons.best
    rows = []
    for rank, (caption, training_count) in enumerate(training_counts.items(), 1):
        model_counts: Counter[str] = Counter()
        for name, table in results.item_scores.items():
            model_counts[name] = int((table["tokens"] == caption).sum())
        top_model, top_count = model_counts.most_common(1)[0]
        rows.append(
            {
                "Rank": rank,
                "Caption": results.detokenize(caption),
                "In training": training_count,
                f"By {best_model}": model_counts[best_model],
                "Most by one model": top_count,
                "Which": top_model if top_count else "",
            }
        )
    formats = dict.fromkeys(["In training", f"By {best_model}", "Most by one model"], COUNT_FORMAT)
    formats["Rank"] = GENERAL_FORMAT
    item_count = len(results.test.row_indices)
    description = f"Frequency in the training split, and in each model's output for the {item_count:,} test items."
    return Table("commonest", "Most frequent training captions", description, rows, formats)


def _build_match_table(results: Results, frequent_captions: list[str]) -> Table:
    rows = []
    for name, table in results.item_scores.items():
        memorized_mask, novel_mask = find_exact_matches(results, name)
        rows.append(
            {
                "Experiment": name,
                "One of the commonest": table["tokens"].isin(frequent_captions).mean(),
                "Any training caption": 1 - results.scores["test"]["novel"][name],
                "Perfect, memorised": memorized_mask.sum(),
                "Perfect, novel": novel_mask.sum(),
            }
        )
    formats = dict.fromkeys(["One of the commonest", "Any training caption"], PERCENT_FORMAT)
    formats |= dict.fromkeys(["Perfect, memorised", "Perfect, novel"], COUNT_FORMAT)
    description = (
        "A perfect caption equals one of its item's references. It is memorised if it is also a training caption."
    )
    return Table("memorised", "Exact matches with training captions and references", description, rows, formats)
