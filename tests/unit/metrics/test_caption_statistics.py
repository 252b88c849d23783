"""Text statistics of captions."""

from capmake.metrics.caption_statistics import CaptionStatistics, compute_caption_statistics, compute_diversity


def test_caption_statistics_equal_hand_computed_values():
    captions = ["a dog runs", "a dog runs", "a man and a man and a", ""]
    assert compute_caption_statistics(captions, ["a"], {"a dog runs"}) == CaptionStatistics(
        13 / 4, 0.25, 0.5, 0.75, 0.5, 5, 5 / 13, 5 / 13
    )
    assert compute_diversity(["a b c", "a b d"], 2) == 3 / 6
