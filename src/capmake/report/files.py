"""Write the report's tables and charts as files. One archive contains them all, so that each can be a rule's target."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from capmake.report.components import Section
from capmake.report.table_formats import format_csv_table, format_latex_table
from capmake.utils.files import read_json, write_atomically, write_json, write_text


def write_section_files(sections: Iterable[Section], archive_path: Path) -> None:
    """Write the files of `sections` into and beside `archive_path`, and delete stale files of the previous report."""
    contents = _format_files(sections)
    output_directory = archive_path.parent
    with (
        write_atomically(archive_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, text in contents.items():
            archive.writestr(name, text)
            write_text(output_directory / name, text)

    listing_path = output_directory / f".{archive_path.stem}.json"  # Snakemake has deleted the previous archive
    if listing_path.exists():
        for name in set(read_json(listing_path)) - contents.keys():
            (output_directory / name).unlink(missing_ok=True)
    write_json(listing_path, list(contents))


def _format_files(sections: Iterable[Section]) -> dict[str, str]:
    """Return the text of each file by its relative path."""
    contents = {}
    for section in sections:
        for table in section.tables:
            contents[f"tables/{table.name}.csv"] = format_csv_table(table)
            contents[f"tables/{table.name}.tex"] = format_latex_table(table)
        for chart in section.charts:
            contents[f"figures/{chart.name}.svg"] = chart.svg
    return contents
