"""Define the settings of datasets, downloads, generated data and the vocabulary."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from capmake.config.section import ConfigSection, Fraction, Name, OneOrMore, Seed

SplitName = Literal["train", "val", "test"]
Format = Literal[
    "coco", "conceptual", "csv", "flickr8k", "json", "karpathy", "msrvtt", "msvd", "parquet", "sidecar", "spreadsheet",
    "tgif", "trecvid", "vatex", "webdataset",
]  # fmt: skip

SPLITS: tuple[SplitName, ...] = get_args(SplitName)
WITH_EMBEDDED_MEDIA = ("parquet", "webdataset")
WITH_COLUMNS = ("csv", "json", "spreadsheet", *WITH_EMBEDDED_MEDIA)
WITH_SPLITS = ("coco", "karpathy", "msrvtt", "msvd", "sidecar", "vatex", *WITH_COLUMNS)
WITH_LINKS = ("conceptual", "tgif")


class ColumnsConfig(ConfigSection):
    file: str | None = None
    """The heading or JSON key of the file name or id. In a table without a header, the column's number from 1"""
    caption: OneOrMore[str] = []
    """The caption columns. All of them count"""
    split: str | None = None
    """The column of `train`, `val` and `test`"""
    source_video: str | None = None
    """The column that names the video that each clip was cut from"""
    ignore: OneOrMore[str] = []
    """Columns that must not be interpreted, such as `start` and `end` for clips that are already cut"""


class DatasetConfig(ConfigSection):
    format: Format
    """The layout of the captions; see [Data](data.md)"""
    captions: OneOrMore[Path] = Field(min_length=1)
    """Annotation files, or shards and their directories. For `sidecar`, the directory of the text files"""
    media: Path | None = None
    """The directory of images and videos. Not needed if all features are imported, or if shards embed the media"""
    columns: ColumnsConfig = ColumnsConfig()
    """The [columns](#a-datasets-columns) of a table, where its headings are not recognized"""
    encoding: str | None = None
    """The text encoding of the annotation files, such as `cp1250`; see [Data](data.md#text-encodings)"""
    split: OneOrMore[SplitName] = []
    """The split of the whole dataset. With several, items are assigned round-robin"""
    splits: dict[SplitName, OneOrMore[Path]] = {}
    """Instead, list files by split: `{train: a.txt, val: b.txt}`"""
    hold_out: dict[Literal["val", "test"], Annotated[float, Field(gt=0, le=0.45)]] = {}
    """Fractions of the training items to hold out: `{val: 0.1, test: 0.1}`. Items with no split count as training"""
    seed: Seed = 0
    """The seed of the `hold_out` draw"""
    exclude: OneOrMore[str] = []
    """Ids to leave out. Put quotes around one with leading zeros, which YAML would read as a number"""
    max_missing: Fraction = 0
    """The maximum fraction of each split that may lack a file or a caption, as with dead links"""
    follow_links: bool = False
    """If the `media` directory does not exist, fill it from the URLs of a `conceptual` or `tgif` file"""
    source: str = ""
    """How to get the data. It is shown when files are missing"""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError(f"{encoding!r} is not a text encoding; use a name such as cp1250 or shift_jis") from None
        return encoding

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.split and self.splits:
            raise ValueError("give `split` or `splits`, not both")
        if (self.columns.file or self.columns.caption) and self.format not in WITH_COLUMNS:
            raise ValueError(f"`columns.file` and `columns.caption` need one of the formats {', '.join(WITH_COLUMNS)}")
        can_declare_splits = self.format in WITH_SPLITS or self.media or len(self.captions) > 1
        if not (self.split or self.splits or self.hold_out or can_declare_splits):
            raise ValueError(f"{self.format} files name no splits; give `split: train`, `splits` or `hold_out`")
        if self.follow_links and not (self.media and self.format in WITH_LINKS):
            raise ValueError(f"`follow_links` needs `media`, and the format {' or '.join(WITH_LINKS)}")
        return self

    def resolve_paths(self, root: Path) -> Self:
        """Return a copy whose relative paths start at `root`."""
        root = root.expanduser()
        list_paths = {}
        for split, paths in self.splits.items():
            list_paths[split] = [root / path.expanduser() for path in paths]
        caption_paths = [root / path.expanduser() for path in self.captions]
        media_directory = None
        if self.media:
            media_directory = root / self.media.expanduser()
        return self.model_copy(update={"captions": caption_paths, "media": media_directory, "splits": list_paths})

    def list_annotation_paths(self) -> list[Path]:
        """Return the caption files and the split lists."""
        annotation_paths = list(self.captions)
        for paths in self.splits.values():
            annotation_paths += paths
        return annotation_paths


class DownloadConfig(ConfigSection):
    url: str = Field(pattern=r"^https?://")
    """An HTTP or HTTPS URL"""
    member: str | None = Field(None, min_length=1)
    """If `url` is a zip archive, the file or directory to extract"""
    checksum: str | None = Field(None, pattern=r"^(md5|sha1|sha256):[0-9a-fA-F]+$")
    """The checksum of the download: `md5:`, `sha1:` or `sha256:`, then the hex digest"""


class GenerateConfig(ConfigSection):
    stills: int = Field(ge=1, le=100_000)
    """The number of images to generate"""
    clips: int = Field(ge=10, le=100_000)
    """The number of videos to generate"""
    seed: Seed = 0
    """The seed of their shapes, colors and captions"""


class VocabularyConfig(ConfigSection):
    datasets: OneOrMore[Name] = []
    """The datasets whose training captions supply the words; all by default"""
    threshold: int = Field(4, ge=1)
    """The minimum count of a word"""
