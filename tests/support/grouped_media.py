"""Build studies of photos, their copies and sibling clips, for the tests of split assignment."""

import pandas as pd
from media_files import write_media, write_photo, write_resized_copy
from studies import Study, record_decoded_paths, write_csv

from capmake.data import manifest
from capmake.text.normalization import tokenize_captions

FRACTIONS = {"val": 0.2, "test": 0.2}


def create_photo_study(directory):
    study = Study(directory)
    for seed in range(30):
        write_photo(study.media / f"{seed}.png", seed)
    return caption_all_files(study)


def avoid_subprocesses(monkeypatch):
    """Tokenize without Java and decode in this process. Return the list that receives each decoded path."""
    monkeypatch.setattr(manifest, "tokenize_captions", lambda texts, _: tokenize_captions(texts, "words"))
    return record_decoded_paths(monkeypatch)


def caption_all_files(study, get_split=lambda name: ""):
    write_csv(study.table, [(path.name, "A wall", get_split(path.name)) for path in sorted(study.media.iterdir())])
    return study


def add_copies(study):
    for path in list(study.media.iterdir()):
        write_resized_copy(path, path.with_name(f"copy-{path.stem}.jpg"))
    return caption_all_files(study)


def write_clips(study, source_count, clips_per_source):
    for index in range(source_count * clips_per_source):
        start = 10 * (index // source_count)
        write_media(study.media / f"video{index % source_count}_{start}_{start + 10}.mp4", index)
    return caption_all_files(study)


def read_splits(study):
    return pd.read_parquet(study.index).query("status == 'ok'").set_index("id")["split"].to_dict()
