"""Write and read the files that datasets come in."""

import io
import json
import tarfile
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq

from capmake.config.datasets import ColumnsConfig
from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import read_annotations

SCHEMAS = "http://schemas.openxmlformats.org"
MAIN_NAMESPACE = f"{SCHEMAS}/spreadsheetml/2006/main"
RELATIONSHIPS = f"{SCHEMAS}/officeDocument/2006/relationships"


def write_parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def write_tar(path, contents_by_name):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_xlsx(path, rows_by_sheet, merged_ranges=()):
    """Write a minimal workbook. None is an empty cell, and `merged_ranges` such as `A2:A3` apply to every sheet."""
    sheets, relationships = "", ""
    merges = "".join(f'<mergeCell ref="{cell_range}"/>' for cell_range in merged_ranges)
    with zipfile.ZipFile(path, "w") as archive:
        for sheet_number, (name, rows) in enumerate(rows_by_sheet.items(), 1):
            sheets += f'<sheet name="{name}" sheetId="{sheet_number}" r:id="rId{sheet_number}"/>'
            relationships += _format_relationship(sheet_number, "worksheet", f"worksheets/sheet{sheet_number}.xml")
            data = "".join(_format_row(row_number, row) for row_number, row in enumerate(rows, 1))
            body = f"<sheetData>{data}</sheetData><mergeCells>{merges}</mergeCells>"
            archive.writestr(
                f"xl/worksheets/sheet{sheet_number}.xml", f'<worksheet xmlns="{MAIN_NAMESPACE}">{body}</worksheet>'
            )
        workbook = f'<workbook xmlns="{MAIN_NAMESPACE}" xmlns:r="{RELATIONSHIPS}"><sheets>{sheets}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", workbook)
        root_relationship = _format_relationship(1, "officeDocument", "xl/workbook.xml")
        for name, body in {"xl/_rels/workbook.xml.rels": relationships, "_rels/.rels": root_relationship}.items():
            archive.writestr(
                name, f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{body}</Relationships>'
            )
    return path


def _format_relationship(sheet_number, kind, target):
    return f'<Relationship Id="rId{sheet_number}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'


def _format_row(row_number, values):
    cells = ""
    for letter, value in zip("ABCDEFGH", values, strict=False):
        if isinstance(value, str):
            cells += f'<c r="{letter}{row_number}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        elif value is not None:
            cells += f'<c r="{letter}{row_number}"><v>{value}</v></c>'
    return f'<row r="{row_number}">{cells}</row>'


def read_file(path, **columns):
    """Read `path` as a dataset does, with the `columns` setting."""
    return read_annotations(detect_format(path), [path], ColumnsConfig(**columns))


def write_content(path, content):
    """Write bytes, text, or any other value as JSON."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def read_content(directory, content, name="captions.csv", **columns):
    """Write `content` into `directory`, and read it as a dataset does."""
    return read_file(write_content(directory / name, content), **columns)
