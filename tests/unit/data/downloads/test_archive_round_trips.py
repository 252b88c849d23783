"""Test that a downloaded archive round-trips, and that a corrupt one is refused by name."""

import zipfile

import httpx2
from corruption import EDITS, corrupt_file, create_directory
from hypothesis import given
from hypothesis import strategies as st

from capmake.config.datasets import DownloadConfig
from capmake.data.downloads.archives import download_source
from capmake.errors import CapmakeError

CONTENTS = st.dictionaries(st.sampled_from(["1.jpg", "b/é 2.jpg", "b/c/語"]), st.binary(), min_size=1)
METHODS = st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])


def download_member(archive_path, directory):
    """Download the archive's directory `a` from a mock transport, and return its contents by relative path."""

    def handle_request(request):
        return httpx2.Response(200, stream=httpx2.ByteStream(archive_path.read_bytes()))

    output_path = directory / "output"
    with httpx2.Client(transport=httpx2.MockTransport(handle_request)) as client:
        download_source(client, {output_path: DownloadConfig(url="https://x.example/a.zip", member="a")}, directory)
    return {str(path.relative_to(output_path)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@given(CONTENTS, METHODS, EDITS, st.booleans())
def test_archive_gives_packed_files_or_error_with_name(tmp_path_factory, contents, method, edits, keep_length):
    archive_path = create_directory(tmp_path_factory) / "a.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(f"a/{name}"), content, method)
        archive.writestr(zipfile.ZipInfo("ab"), b"outside the member", method)
    assert download_member(archive_path, create_directory(tmp_path_factory)) == contents

    corrupt_file(archive_path, edits, keep_length)
    directory = create_directory(tmp_path_factory)
    try:
        assert download_member(archive_path, directory).items() <= contents.items()
    except CapmakeError as error:
        assert "a.zip" in str(error)
        assert not any(directory.iterdir())
