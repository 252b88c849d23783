"""SPICE, by pycocoevalcap's jar. It needs a download and an old Java, so it is scored only on request."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capmake.errors import CapmakeError
from capmake.metrics.base import CaptionBatch, Metric
from capmake.utils.files import read_json
from capmake.utils.java import get_jar_path

HEAP_MB = 8000
SPICE_MEMORY_MB = HEAP_MB + 1000  # with the JVM's memory outside the heap
MAX_JAVA_VERSION = 11
CORENLP_JARS = ["spice/lib/stanford-corenlp-3.6.0.jar", "spice/lib/stanford-corenlp-3.6.0-models.jar"]


class Spice(Metric):
    @classmethod
    def check_requirements(cls) -> None:
        check_spice()

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        references = [self.inputs.references[index] for index in batch.item_indices]
        return compute_spice(references, batch.texts)


def check_spice() -> None:
    """Raise CapmakeError that lists every missing requirement."""
    requirements = []
    missing_paths = [path for path in map(get_jar_path, CORENLP_JARS) if not Path(path).is_file()]
    if missing_paths:
        command = "python -m pycocoevalcap.spice.get_stanford_models"
        requirements.append(f"CoreNLP 3.6.0, and {missing_paths[0]} is missing (`{command}` downloads it)")
    version = _get_java_version()
    if version is None or version > MAX_JAVA_VERSION:
        requirements.append(f"Java {MAX_JAVA_VERSION} or older as `java` on the PATH, which has {version or 'none'}")
    if requirements:
        raise CapmakeError(f"SPICE needs {'; and '.join(requirements)}. Or remove `spice` from `metrics`.")


def compute_spice(references: Sequence[Sequence[str]], captions: Sequence[str]) -> np.ndarray:
    """Return the F-score of each tokenized caption."""
    check_spice()
    rows = []
    for index, (item_references, caption) in enumerate(zip(references, captions, strict=True)):
        rows.append({"image_id": index, "test": caption, "refs": list(item_references)})
    try:
        results = _run_jar(rows)
    except (subprocess.CalledProcessError, OSError) as error:
        raise CapmakeError(
            f"SPICE failed. It needs {SPICE_MEMORY_MB} MB of memory and write access to "
            f"{get_jar_path('spice')}. {error}"
        ) from None
    scores = {result["image_id"]: result["scores"]["All"]["f"] for result in results}
    return np.array([scores[index] for index in range(len(rows))], dtype=float)


def _run_jar(rows: list[dict[str, Any]]) -> Any:
    """Run SPICE on `rows` and return its output. pycocoevalcap's wrapper has no parameter for the heap size."""
    cache_directory = Path(get_jar_path("spice/cache"))  # so that references are parsed once for all systems
    cache_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input.json")
        output_path = Path(directory, "output.json")
        input_path.write_text(json.dumps(rows))  # ASCII, so the JVM's default encoding does not matter
        command = ["java", f"-Xmx{HEAP_MB}m", "-jar", get_jar_path("spice/spice-1.0.jar"), str(input_path)]
        command += ["-cache", str(cache_directory), "-out", str(output_path), "-subset", "-silent"]
        subprocess.run(command, cwd=get_jar_path("spice"), check=True)
        return read_json(output_path)


def _get_java_version() -> int | None:
    if not shutil.which("java"):
        return None
    output = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', output)  # Java 8 reports itself as 1.8
    if match is None:
        return None
    return int(match[1])
