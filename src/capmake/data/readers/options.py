"""Hold a dataset's reading options, and tell users how to set them."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capmake.config.datasets import ColumnsConfig

ENCODING_HINT = "set `encoding: NAME` for the dataset in config.yaml, or pass `--encoding NAME` to `capmake init`"


class ReadOptions(NamedTuple):
    columns: ColumnsConfig = ColumnsConfig()
    encoding: str | None = None
    cache_directory: Path | None = None  # where to unpack the media that shards embed
    pairs_media: bool = True  # False for scoring, which opens no media file and has no dataset settings


def format_columns_hint(**headings_by_role: str | Sequence[str]) -> str:
    """Return the clause of an error message that shows `headings_by_role` as a setting and as `init` options."""
    settings = []
    options = []
    for role, headings in headings_by_role.items():
        if isinstance(headings, str):
            settings.append(f"{role}: {_quote_yaml(headings)}")
            option_value = headings
        else:
            settings.append(f"{role}: [{', '.join(map(_quote_yaml, headings))}]")
            option_value = ",".join(headings)
        options.append("--columns " + shlex.quote(f"{role}={option_value}"))
    return (
        f"set `columns: {{{', '.join(settings)}}}` for the dataset in config.yaml, "
        f"or pass `{' '.join(options)}` to `capmake init`"
    )


def _quote_yaml(heading: str) -> str:
    if heading.isidentifier():
        return heading
    return json.dumps(heading, ensure_ascii=False)
