"""Correlate each metric with Flickr8k's 5,822 expert-rated captions: `python -m benchmarks.human_ratings DIR`.

As in the literature, each of a caption's three ratings is a separate observation, and a caption that is one of its
image's references is excluded.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau, spearmanr

import capmake
from capmake.data.readers.tables import read_lines


def main(data_directory: Path) -> None:
    texts = dict(line.split("\t") for _, line in read_lines(data_directory / "Flickr8k.token.txt"))
    references, captions, ratings = {}, {}, {}
    for line_number, line in read_lines(data_directory / "ExpertAnnotations.txt"):
        image_name, caption_id, *rating_fields = line.split("\t")
        image_references = [texts[f"{image_name}#{index}"] for index in range(5)]
        if texts[caption_id] in image_references:
            continue
        item_id = str(line_number)
        references[item_id] = image_references
        captions[item_id] = texts[caption_id]
        ratings[item_id] = list(map(int, rating_fields))
    (system,) = capmake.compare(references, [captions], resamples=0).systems
    rating_matrix = np.array([ratings[item_id] for item_id in system.captions])  # [captions, raters]
    print(f"{len(rating_matrix):,} captions\n\n| Metric | Kendall τc | Spearman |\n|---|---|---|")
    for metric, scores in system.items.items():
        repeated_scores = scores.repeat(rating_matrix.shape[1])
        kendall = kendalltau(repeated_scores, rating_matrix.ravel(), variant="c").statistic
        spearman = spearmanr(repeated_scores, rating_matrix.ravel()).statistic
        print(f"| `{metric}` | {kendall:.3f} | {spearman:.3f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
