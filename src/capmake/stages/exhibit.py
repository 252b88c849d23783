"""Extract one table or figure from the report's archive."""

import zipfile
from pathlib import Path

from capmake.errors import CapmakeError, format_truncated_list
from capmake.utils.files import write_text


def extract_exhibit(archive: Path, exhibit: str, output_path: Path) -> None:
    """Write the member `exhibit` of `archive` to `output_path`."""
    with zipfile.ZipFile(archive) as zip_file:
        names = zip_file.namelist()
        if exhibit not in names:
            alternatives = format_truncated_list([name for name in names if name.endswith(output_path.suffix)], 100)
            raise CapmakeError(f"This study's report has no {exhibit}. It has {alternatives}.")
        write_text(output_path, zip_file.read(exhibit).decode())
