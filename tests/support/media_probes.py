"""Write, corrupt and inspect the files of the media tests."""

import hashlib

import av
import numpy as np
from media_files import read_frame_index

import capmake
from capmake.media.content_key import compute_content_key


def has_sha256_key(path):
    return compute_content_key(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def write_tagged_video(path, frame, matrix=None, **codec_attributes):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = frame.width, frame.height
        for name, value in codec_attributes.items():
            setattr(stream.cctx, name, value)
        if matrix:
            stream.set_display_matrix(matrix)
        for frame.pts in range(3):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frame_indices(path, quarter_turns=0):
    """Return the indices of the middle frame and of the center clip's first and last frames, after rotating them."""
    clip = capmake.media.centre_clip(path)
    assert clip.dtype == np.uint8
    assert len(clip) == 128
    frames = (capmake.media.middle_frame(path), clip[0], clip[-1])
    return [read_frame_index(np.rot90(frame, quarter_turns)) for frame in frames]


def zero_packets(path, indices, prefix_size=0):
    """Overwrite the video packets at `indices` with zeros, after their first `prefix_size` bytes."""
    with av.open(path) as container:
        packets = list(container.demux(video=0))
    content = bytearray(path.read_bytes())
    for index in indices:
        packet = packets[index]
        offset = content.index(bytes(packet), packet.pos)
        content[offset + prefix_size : offset + packet.size] = bytes(packet.size - prefix_size)
    path.write_bytes(content)
