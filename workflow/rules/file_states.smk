# The sizes and modification times of the user's files, which go into the rules' settings under `rerun_on`.
# As input files they would make planning slow, and Snakemake would miss a file that is replaced by an older one.

from capmake.config.datasets import WITH_EMBEDDED_MEDIA
from capmake.data.listing import get_annotation_state, get_directory_state, get_unpacked_state
from capmake.execution.preflight import is_generated, list_pending_downloads
from capmake.features.recipe import list_user_files
from capmake.utils.files import get_file_state
from capmake.utils.weights import list_local_files

HAS_PENDING_DOWNLOADS = bool(list_pending_downloads(STUDY))
if HAS_PENDING_DOWNLOADS:
    Path(RECEIPT).unlink(missing_ok=True)


def wait_for_downloads():
    """Make Snakemake evaluate the calling input function again after the `download` checkpoint."""
    if HAS_PENDING_DOWNLOADS:
        checkpoints.download.get()


def list_annotation_paths():
    paths = []
    for dataset in STUDY.datasets.values():
        paths += dataset.list_annotation_paths()
    return paths


def get_generated_annotations(wildcards):
    return [str(path) for path in list_annotation_paths() if is_generated(STUDY, path)]


def get_dataset_states(wildcards):
    wait_for_downloads()
    annotation_states = []
    for path in list_annotation_paths():
        if not is_generated(STUDY, path):
            annotation_states.append(get_annotation_state(path))
    if any(dataset.format in WITH_EMBEDDED_MEDIA for dataset in STUDY.datasets.values()):
        annotation_states.append(get_unpacked_state())
    return [annotation_states, get_media_states(wildcards)]


def get_media_states(wildcards):
    wait_for_downloads()
    return scan_media_directories()


@functools.cache
def scan_media_directories():
    states = []
    for dataset in STUDY.datasets.values():
        if dataset.media and not is_generated(STUDY, dataset.media):
            states.append(get_directory_state(dataset.media.absolute()))
    return states


def get_encoder_state(wildcards):
    encoder = STUDY.encoders[wildcards.name]
    if hasattr(encoder, "files"):  # imported features may be downloads
        wait_for_downloads()
    return compute_digest([(path, get_file_state(path)) for path in list_user_files(encoder)])


def get_language_model_state(wildcards):
    return [get_file_state(path) for path in list_local_files(LANGUAGE_MODELS[wildcards.key])]
