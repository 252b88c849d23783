"""The score stage: scores every experiment's caption files against the references, in one job."""

from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from capmake.config.metric_names import TokenizerName
from capmake.data.splits import Split, load_split
from capmake.errors import CapmakeError
from capmake.metrics.caption_statistics import compute_caption_statistics, compute_diversity
from capmake.metrics.comparisons import AT_START, compare_study
from capmake.metrics.driver import ScoringDriver
from capmake.metrics.scorer import Scores
from capmake.utils.files import read_json, write_atomically, write_json
from capmake.utils.progress import show_progress


class _CaptionFile(NamedTuple):
    path: Path
    experiment: str
    split_name: str
    captions: list[str]
    n_best_lists: list[list[str]]


def score_study(
    systems: list[Path],
    at_start: list[Path],
    frame_index: Path,
    captions: Path,
    metrics: list[str],
    bad_endings: list[str],
    tokeniser: TokenizerName,
    starts: dict[str, list[str]],
    scores: Path,
    item_scores: Path,
    comparisons: Path,
) -> None:
    """Score the caption files from their written text, and write `scores`, `item_scores` and `comparisons`.

    `systems` are `EXPERIMENT/SPLIT.json` files, and `at_start` are `EXPERIMENT.json` files of the test split.
    """
    test_split = load_split(frame_index, captions, "test")
    splits = {"val": load_split(frame_index, captions, "val"), "test": test_split, AT_START: test_split}
    training_captions = load_split(frame_index, captions, "train").get_reference_set()
    files = [_read_caption_file(path, path.parent.name, path.stem, splits) for path in systems]
    files += [_read_caption_file(path, path.stem, AT_START, splits) for path in at_start]
    texts: list[str] = []
    for file in files:
        texts += chain(file.captions, *file.n_best_lists)

    summary_rows = []
    item_tables = []
    results: dict[str, dict[str, Scores]] = {"val": {}, "test": {}, AT_START: {}}
    with ScoringDriver(metrics, tokeniser) as driver:
        driver.add_texts(texts)
        for file in show_progress(files, "scores", len(files)):
            split = splits[file.split_name]
            result = driver.score_system(str(file.path), split.references, file.captions)
            results[file.split_name][file.experiment] = result
            tokens = driver.get_tokens(file.captions)
            keys = {"experiment": file.experiment, "split": file.split_name}
            if file.split_name != AT_START:
                statistics = compute_caption_statistics(tokens, bad_endings, training_captions)._asdict()
                diversity = _compute_n_best_diversity(list(map(driver.get_tokens, file.n_best_lists)))
                summary_rows.append(keys | result.corpus | statistics | diversity)
            columns = {
                "item": split.row_indices,
                "id": split.items["id"].tolist(),
                "caption": file.captions,
                "tokens": tokens,
            }
            item_tables.append(pd.DataFrame(keys | columns | result.items))
        human_scores = _score_human_baseline(driver, test_split.references)
        comparison = compare_study(results["val"], results["test"], starts, results[AT_START], human_scores, tokeniser)

    write_json(comparisons, comparison.model_dump(mode="json"))
    with write_atomically(item_scores) as temporary_path:
        pd.concat(item_tables, ignore_index=True).to_parquet(temporary_path)
    with write_atomically(scores) as temporary_path:
        pd.DataFrame(summary_rows).to_csv(temporary_path, index=False)


def _read_caption_file(path: Path, experiment: str, split_name: str, splits: dict[str, Split]) -> _CaptionFile:
    rows = read_json(path)
    if [row["image_id"] for row in rows] != splits[split_name].image_ids:
        raise CapmakeError(f"{path} does not hold its split's items in order. Delete it and run again.")
    file = _CaptionFile(path, experiment, split_name, [], [])
    for row in rows:
        file.captions.append(row["caption"])
        if "n_best" in row:
            file.n_best_lists.append([candidate["caption"] for candidate in row["n_best"]])
    return file


def _score_human_baseline(driver: ScoringDriver, references: list[list[str]]) -> Scores | None:
    """Score each item's first reference against its others. Return None if most items have only one."""
    first_references = []
    other_references = []
    for texts in references:
        if len(texts) > 1:
            first_references.append(texts[0])
            other_references.append(texts[1:])
    if len(first_references) < max(2, len(references) / 2):
        return None
    return driver.score_tokens(other_references, first_references)


def _compute_n_best_diversity(n_best_lists: list[list[str]]) -> dict[str, float]:
    """Average Div-n over the items' tokenized `n_best_lists`, if there are any."""
    diversity = {}
    if n_best_lists:
        for order in (1, 2):
            diversity[f"n_best_div_{order}"] = fmean(compute_diversity(captions, order) for captions in n_best_lists)
    return diversity
