"""Build a small image dataset and its study, for the tests of `capmake init` and `capmake check`."""

from pathlib import Path

from commands import run_command
from media_files import COLORS, write_media

from capmake.config.loader import read_config
from capmake.data.manifest import match_datasets

CONFIG_PATH = Path("study/config.yaml")
CAPTIONS = {f"{index:03}.png": f"A {COLORS[index % 4]} wall" for index in range(30)}


def write_wall_images(parent_directory):
    """Write the images of CAPTIONS, and return their directory, whose name needs quotes in YAML."""
    data_directory = parent_directory / "my: data"
    for seed, name in enumerate(CAPTIONS):
        write_media(data_directory / name, seed)
    return data_directory


def write_table(path, captions=CAPTIONS, header="file,caption", row_format="{},{}", encoding="utf-8"):
    lines = [header]
    for name, caption in captions.items():
        lines.append(row_format.format(name, caption))
    path.write_text("\n".join(lines), encoding=encoding)


def init_study(data_directory, *options):
    """Run `capmake init`, and return the study's items by file name."""
    run_command("init", "study", "--data", data_directory, *options)
    return load_items()


def match_study_datasets():
    config, _ = read_config(CONFIG_PATH)
    tokenizer = config.tokeniser.replace("ptb", "words")  # needs no Java
    return match_datasets(config.datasets, config.max_unreadable, tokenizer)


def load_items():
    items = {}
    for dataset in match_study_datasets().values():
        for item in dataset.items:
            items[Path(item.path).name] = item
    return items
