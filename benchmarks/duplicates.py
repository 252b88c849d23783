"""Measure near-duplicate detection: `python -m benchmarks.duplicates MEDIA_DIRECTORY OUTPUT_DIRECTORY STEP`.

Prints every match among the files, and the recall on resized and re-encoded copies of every STEP-th file.
"""

import sys
import time
from pathlib import Path

import av
from PIL import Image

from capmake.data.listing import list_media
from capmake.media.check_cache import CheckCache
from capmake.media.duplicates import find_duplicates

# The scale, Pillow's format, its quality, and the resampling filter.
IMAGE_VARIANTS = {
    "half_jpeg75": (1 / 2, "JPEG", 75, "bicubic"),
    "third_jpeg50": (1 / 3, "JPEG", 50, "bicubic"),
    "full_jpeg30": (1, "JPEG", 30, "bicubic"),
    "enlarged_webp60": (3 / 2, "WEBP", 60, "bicubic"),
    "two_thirds_nearest": (2 / 3, "JPEG", 90, "nearest"),
    "aliased_bilinear": (0.45, "JPEG", 90, "aliased bilinear"),
    "gif": (1, "GIF", 0, "bicubic"),
}
# The scale, the codec, and the step between the frames that are kept.
VIDEO_VARIANTS = {
    "half_h264": (1 / 2, "libx264", 1),
    "three_quarters_mpeg4": (3 / 4, "mpeg4", 1),
    "half_frame_rate": (1, "libx264", 2),
}


def write_image_copy(path: str, output_path: Path, variant: str) -> None:
    scale, image_format, quality, resampling = IMAGE_VARIANTS[variant]
    with Image.open(path) as image:
        size = round(image.width * scale), round(image.height * scale)
        original = image.convert("RGB")
    if resampling == "aliased bilinear":  # as OpenCV resizes: an affine transform applies no low-pass filter
        copy = original.transform(size, Image.Transform.EXTENT, (0, 0, *original.size), Image.Resampling.BILINEAR)
    else:
        copy = original.resize(size, Image.Resampling[resampling.upper()])
    copy.save(output_path, image_format, quality=quality)


def write_video_copy(path: str, output_path: Path, variant: str) -> None:
    scale, codec, frame_step = VIDEO_VARIANTS[variant]
    options = {"preset": "ultrafast", "crf": "28"} if codec == "libx264" else {}
    with av.open(path) as source, av.open(str(output_path), "w", format="mp4") as output:
        source_stream = source.streams.video[0]
        assert source_stream.average_rate
        rate = (source_stream.average_rate / frame_step).limit_denominator(1001)
        stream = output.add_stream(codec, rate, options)
        assert isinstance(stream, av.VideoStream)
        width, height = (int(side * scale) // 2 * 2 for side in (source_stream.cctx.width, source_stream.cctx.height))
        stream.cctx.width, stream.cctx.height = width, height
        for index, frame in enumerate(source.decode(source_stream)):
            if index % frame_step == 0:
                pixels = frame.reformat(width, height, "yuv420p").to_ndarray()
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
        output.mux(stream.encode())


def measure_duplicates(media_directory: Path, output_directory: Path, step: int) -> None:
    cache = CheckCache(output_directory / "store")
    originals = list(cache.check_files(list_media(media_directory)).values())
    start_time = time.process_time()
    pairs = {tuple(sorted(pair)) for pair in find_duplicates(originals, originals, cache) if pair[0] != pair[1]}
    print(f"{len(pairs)} matches among {len(originals):,} files, in {time.process_time() - start_time:.1f} CPU seconds")
    for first, second in sorted(pairs):
        print(" ", originals[first].path, originals[second].path)

    is_video = originals[0].kind == "video"
    write_copy = write_video_copy if is_video else write_image_copy
    for variant in VIDEO_VARIANTS if is_video else IMAGE_VARIANTS:
        (output_directory / variant).mkdir(exist_ok=True)
        copy_paths = []
        for original in originals[::step]:
            copy_path = output_directory / variant / original.digest
            if not copy_path.exists():
                write_copy(original.path, copy_path, variant)
            copy_paths.append(str(copy_path))
        copies = list(cache.check_files(copy_paths).values())
        matches = find_duplicates(copies, originals, cache)
        recalled_count = sum(Path(copies[copy].path).name == originals[original].digest for copy, original in matches)
        print(f"{variant}: {recalled_count} of {len(copies)} found, {len(matches) - recalled_count} false matches")


if __name__ == "__main__":
    measure_duplicates(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), int(sys.argv[3]))
