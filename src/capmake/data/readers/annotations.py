"""Define the container that every annotation reader fills."""

import re
from dataclasses import dataclass, field

from capmake.data.split_names import get_most_held_out, parse_split
from capmake.errors import CapmakeError
from capmake.text.ptb import MAX_CHARACTERS

MAX_ID_CHARACTERS = 4096  # the longest path on Linux
SURROGATE = re.compile("[\ud800-\udfff]")
ORPHANED_SIDECARS = "text files without a media file"  # a key of `Annotations.left_out`


@dataclass
class Annotations:
    captions: dict[str, list[str]] = field(default_factory=dict)  # by id
    files: dict[str, str] = field(default_factory=dict)  # by id, where the file's name is not the id
    splits: dict[str, str] = field(default_factory=dict)  # by id; an unrecognized value is kept as written
    source_splits: dict[str, str] = field(default_factory=dict)  # by id, from the name of its annotation file
    links: dict[str, str] = field(default_factory=dict)  # URLs by the name that their file gets
    left_out: dict[str, list[str]] = field(default_factory=dict)  # ids, lines, columns or files by reason
    unpacked_paths: dict[str, str] = field(default_factory=dict)  # by id, for media that a shard embeds
    source_split: str | None = None  # from the name of the annotation file that is being read
    source_videos: dict[str, str] = field(default_factory=dict)  # by id, where the annotations name the source video
    split_headings: list[str] = field(default_factory=list)  # of the columns that gave `splits`

    def add(self, item: object, caption: object, location: object) -> None:
        """Validate and append one caption. `location` starts each error message."""
        item_id = validate_id(item, location)
        if not isinstance(caption, str):
            value = "null" if caption is None else f"{caption!r:.60}"
            raise CapmakeError(f"{location}: a caption of id {item_id} is {value}; expected text")
        if len(caption) > MAX_CHARACTERS:
            raise CapmakeError(f"{location}: a caption of {item_id} has more than {MAX_CHARACTERS:,} characters")
        surrogate = SURROGATE.search(caption)
        if surrogate:
            raise CapmakeError(
                f"{location}: a caption of id {item_id} has the unpaired surrogate {surrogate[0]!a}, "
                "which is not valid Unicode. Delete it."
            )
        self.captions.setdefault(item_id, []).append(caption)
        if self.source_split:
            splits = [self.source_split, self.source_splits.get(item_id)]
            self.source_splits[item_id] = get_most_held_out(splits) or self.source_split

    def assign_split(self, item: str, value: str, location: object) -> None:
        """Assign `item` to the split that `value` denotes, unless it is already in another."""
        split = parse_split(value) or value
        if self.splits.setdefault(item, split) != split:
            raise CapmakeError(f"{location}: {item} is in both {self.splits[item]} and {split}. Keep it in one split.")

    def leave_out(self, reason: str, name: str) -> None:
        self.left_out.setdefault(reason, []).append(name)


def validate_id(item: object, location: object) -> str:
    """Return `item` as a string, or raise CapmakeError if it cannot be an id."""
    if isinstance(item, float) and item.is_integer():  # pandas stores integers as floats if a column has a gap
        item = int(item)
    if item == "" or type(item) not in (str, int):
        raise CapmakeError(f"{location}: expected an id or a file name, found {item!r:.60}")
    item_id = str(item)
    if len(item_id) > MAX_ID_CHARACTERS:
        raise CapmakeError(f"{location}: the id {item_id[:20]!a}... has more than {MAX_ID_CHARACTERS:,} characters")
    if SURROGATE.search(item_id):
        raise CapmakeError(f"{location}: the id {item_id!a} is not valid Unicode")
    return item_id
