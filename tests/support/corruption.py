"""Provide strategies and helpers for property tests that corrupt files."""

import tempfile
from pathlib import Path

from hypothesis import strategies as st

TEXT = st.text(st.sampled_from("ab ,;|\"'\\#=é語\u2028") | st.characters(categories=["L", "N", "P"]), max_size=12)
# Each edit is an offset as a fraction of the file's length, a count of bytes to remove, and the bytes to insert.
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=3)), min_size=1, max_size=3)


def create_directory(tmp_path_factory):
    """Create a directory for one example. Unlike `mktemp`, this does not list the earlier ones."""
    parent = tmp_path_factory.getbasetemp() / "examples"
    parent.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=parent))


def corrupt_file(path, edits, keep_length=False):
    """Apply `edits` to `path`. With `keep_length`, each removes as many bytes as it inserts."""
    content = bytearray(path.read_bytes())
    for fraction, removed_count, inserted_bytes in edits:
        if keep_length:
            removed_count = len(inserted_bytes)
        offset = int(fraction * len(content))
        content[offset : offset + removed_count] = inserted_bytes
    path.write_bytes(content)
