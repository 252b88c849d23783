"""Test the decoding of annotation files."""

import pytest
from dataset_files import read_content, read_file, write_content

from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("caption", ["café", "Un niño pequeño", "Ein großer Hund läuft", "A dog\u2019s £5 toy at 20°C"])
@pytest.mark.parametrize("other_row_count", [0, 200])
def test_excel_encodings_decode_exactly(tmp_path, encoding, caption, other_row_count):
    text = f"file\tcaption\r\na.jpg\t{caption}\r\n" + "b.jpg\tA cat\r\n" * other_row_count
    assert read_content(tmp_path, text.encode(encoding)).captions["a.jpg"] == [caption]


@pytest.mark.parametrize("caption", ["¿Qué?", "café", "a sign: £5 ½ off ©"])
def test_windows_1252_sidecars_decode_with_one_warning(tmp_path, caplog, caption):
    for stem in "ab":
        write_content(tmp_path / f"{stem}.jpg", b"")
        write_content(tmp_path / f"{stem}.txt", caption.encode("cp1252"))
    assert read_file(tmp_path).captions == {"a.jpg": [caption], "b.jpg": [caption]}
    (message,) = caplog.messages
    assert caption in message
    assert "--encoding" in message


def test_mixed_utf8_is_refused_with_byte_offset(tmp_path):
    prefix = "file,caption\na.jpg,café\nb.jpg,ni".encode()
    with pytest.raises(CapmakeError, match=f"not UTF-8 text at byte {len(prefix)},"):
        read_content(tmp_path, prefix + b"\xf1o\n")


@pytest.mark.parametrize(
    ("encoding", "caption"), [("cp1250", "mały pies"), ("mac_roman", "un niño"), ("shift_jis", "犬が走る")]
)
def test_encoding_setting_decodes_without_warning(tmp_path, caplog, encoding, caption):
    path = write_content(tmp_path / "a.csv", f"file,caption\na.jpg,{caption}\n".encode(encoding))
    format = detect_format(path, encoding=encoding)
    assert read_annotations(format, [path], encoding=encoding).captions == {"a.jpg": [caption]}
    assert not caplog.messages


def test_encoding_setting_has_no_fallback(tmp_path):
    path = write_content(tmp_path / "a.csv", b"file,caption\na.jpg,caf\xe9\n")
    with pytest.raises(CapmakeError, match="not utf-8 text at byte 22"):
        read_annotations("csv", [path], encoding="utf-8")
