"""Test inputs that far exceed each documented limit, in a process with limited memory and CPU time."""

import os
import resource
import struct
import subprocess
import sys
import zlib
from functools import partial

import pytest
from media_files import draw_noisy_image, write_video
from PIL import Image
from workflows import run_snakemake

MAX_MEMORY_BYTES = 1500 << 20
MAX_CPU_SECONDS = 15
READER_IMPORTS = {
    "media": "from capmake.media import middle_frame as read",
    "captions": "from capmake.metrics.inputs import read_references as read",
    "config": "from capmake.config.loader import read_config as read",
}
NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))
NESTED_MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 30}]}}\n" for n in range(8))


def write_gray_jpeg(path, width, height, is_complete=True):
    """Write a uniform JPEG without allocating its pixels: with optimal Huffman tables, each block is two zero bits."""
    Image.new("L", (8, 8), 128).save(path, optimize=True)
    content = path.read_bytes()
    size_offset = content.index(b"\xff\xc0") + 5
    header = content[:size_offset] + struct.pack(">HH", height, width) + content[size_offset + 4 : -3]
    scan = bytes(width * height // 64 // 4 if is_complete else 1)
    path.write_bytes(header + scan + b"\xff\xd9")


def write_oversized_png(path):
    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    pixel_data = encode_chunk(b"IDAT", zlib.compress(bytes(10**6)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixel_data + encode_chunk(b"IEND", b""))


def write_sparse_file(path):
    path.touch()
    os.truncate(path, 5 << 30)


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))


CASES = {
    "wide.png": ("media", write_oversized_png, "exceeds limit"),
    "wide.jpg": ("media", lambda path: write_gray_jpeg(path, 60_000, 60_000, is_complete=False), "above the limit"),
    "wide.y4m": ("media", "YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + "x" * 1000, "above the limit"),
    "long.mkv": (
        "media",
        lambda path: write_video(path, [draw_noisy_image(0)] * 2, 1, stamps=[0, 10**6]),
        "limit of 24 hours",
    ),
    "large.csv": ("captions", write_sparse_file, "limit of 4 GB"),
    "long.csv": ("captions", lambda path: path.write_text("file,caption\na.jpg," + "a dog " * 10**7), "limit"),
    "long.txt": ("captions", lambda path: path.write_text("a.jpg#0\t" + "a dog " * 10**7), "more than 5,000"),
    "deep.json": ("captions", "[" * 10**6, "nested too deeply"),
    "large.yaml": ("config", write_sparse_file, "limit of 1 MB"),
    "deep.yaml": ("config", "title: " + "[" * 10**5, "limits of 20 levels"),
    "aliases.yaml": ("config", NESTED_ALIASES, "1,000,000 values"),
    "merges.yaml": ("config", NESTED_MERGES, "1,000,000 values"),
    "cycle.yaml": ("config", "title: &a [*a]", "limits of 20 levels"),
}


@pytest.mark.parametrize("name", CASES)
def test_input_above_limit_is_rejected_within_resource_limits(tmp_path, name):
    kind, content, cause = CASES[name]
    path = tmp_path / name
    if callable(content):
        content(path)
    else:
        path.write_text(content)
    script = f"{READER_IMPORTS[kind]}; import sys, pathlib; read(pathlib.Path(sys.argv[1]))"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread of BLAS reserves memory
    command = [sys.executable, "-c", script, path]
    process = subprocess.run(command, preexec_fn=limit_resources, env=environment, capture_output=True)
    error_line = process.stderr.decode().strip().rpartition("\n")[2]
    assert error_line.startswith("capmake.")
    assert name in error_line
    assert cause in error_line


@pytest.mark.parametrize(("size", "expected"), [((16_320, 12_240), "(3060, 4080, 3)"), ((320, 240), "(240, 320, 3)")])
def test_jpeg_is_reduced_only_above_pixel_limit_in_bounded_memory(tmp_path, size, expected):
    write_gray_jpeg(tmp_path / "a.jpg", *size)
    script = READER_IMPORTS["media"]
    script += "; import sys; frame = read(sys.argv[1]); print(frame.shape, frame.min(), frame.max())"
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "a.jpg"]
    limit_memory = partial(resource.setrlimit, resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, preexec_fn=limit_memory, env=environment, text=True)
    assert output == f"{expected} 128 128\n"


@pytest.mark.parametrize(
    ("text", "cause"), [(NESTED_ALIASES, "1,000,000 values"), ("title: a\ntitle: b", "is repeated")]
)
def test_snakemake_rejects_invalid_yaml_like_cli(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    assert cause in run_snakemake(tmp_path, succeeds=False)
