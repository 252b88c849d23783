"""Write the word vocabulary of the training captions."""

from pathlib import Path

from capmake.config.datasets import VocabularyConfig
from capmake.data.splits import load_split
from capmake.text.vocabulary import select_vocabulary
from capmake.utils.files import write_json


def build_vocabulary(frame_index: Path, captions: Path, settings: VocabularyConfig, output_path: Path) -> None:
    """Write the words of the training split that `settings` selects to `output_path`."""
    train = load_split(frame_index, captions, "train")
    vocabulary = select_vocabulary(train.items["dataset"].tolist(), train.references, settings)
    write_json(output_path, vocabulary.to_dict())
