"""Download the missing data. It is not a declared output, so that Snakemake never deletes it."""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from filelock import FileLock

from capmake.config.datasets import DatasetConfig, DownloadConfig
from capmake.data.downloads.archives import download_source
from capmake.data.downloads.links import download_links
from capmake.data.downloads.transfer import make_client
from capmake.utils.files import write_json

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 4


def download_data(
    data: Path,
    downloads: dict[Path, DownloadConfig],
    datasets: dict[str, DatasetConfig],
    max_unreadable: float,
    output_path: Path,
) -> None:
    """Download the missing paths of `downloads` and the linked media of `datasets`. List the URLs in `output_path`."""
    staging_directory = data / ".downloads"
    staging_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(staging_directory / "lock"), make_client() as client:  # studies may use the same data directory
        downloads_by_url: dict[str, dict[Path, DownloadConfig]] = defaultdict(dict)
        for path, download in downloads.items():
            if not path.exists():
                log.warning("Downloading %s from %s", path, download.url)
                downloads_by_url[download.url][path] = download
        download_url = partial(download_source, client, staging_directory=staging_directory)
        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            list(pool.map(download_url, downloads_by_url.values()))
        for name, dataset in datasets.items():
            if dataset.follow_links and dataset.media and not dataset.media.exists():
                max_dead_fraction = max(dataset.max_missing, max_unreadable)
                download_links(client, dataset, max_dead_fraction, output_path.with_name(f"{name}-dead.csv"))
    write_json(output_path, list(downloads_by_url))
