"""Subword vocabularies for tests."""

from studies import Study

from capmake.stages.subwords import select_subwords
from capmake.text.subwords import SubwordSource, SubwordTokenizer

SUBWORDS = [" a", " ab", " b", "a", "b", " \xc3", "\xa9"]  # the ids 2 to 8; the last two are the bytes of é
TOY_SUBWORDS = SubwordTokenizer(
    SubwordSource(
        weights="", sha256="", shape={"positions": 99}, end=0, pieces=dict(enumerate(SUBWORDS)), ids_per_word=2
    )
)


def create_subword_study(study_with_features, weights, output_directory):
    """Return a copy of the study whose vocabulary is the subwords of the GPT-2 `weights`."""
    study = Study(study_with_features.directory)
    study.features = study_with_features.features
    study.vocabulary = output_directory / "subwords.json"
    select_subwords(weights, study.index, study.captions, study.vocabulary)
    return study
