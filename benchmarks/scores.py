"""Prepare the scoring workloads: BLEU, ROUGE-L and CIDEr-D of one system on 2,990 items with 20 references each."""

import json
import subprocess
import sys
from functools import partial
from itertools import chain, islice
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import Work, WorkloadConfig

METRICS = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider_d"]
LOAD_SCRIPT = """
import json
references = json.load(open("references.json"))
captions = json.load(open("captions.json"))
"""
CAPMAKE_SCRIPT = f"import capmake; capmake.score(references, captions, {METRICS})"
PYCOCOEVALCAP_SCRIPT = """
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
for item, texts in references.items():
    references[item] = [{"caption": text} for text in texts]
references = PTBTokenizer().tokenize(references)
captions = PTBTokenizer().tokenize({item: [{"caption": text}] for item, text in captions.items()})
for scorer in (Bleu(4), Rouge(), Cider()):
    scorer.compute_score(references, captions)
"""


def prepare_capmake_validation(_: str, setting: WorkloadConfig) -> Work:
    from capmake.metrics.scorer import Scorer

    references, captions = _load_tokenized_texts(setting)
    return partial(Scorer(references).score, captions, METRICS)


def prepare_pycocoevalcap_validation(_: str, setting: WorkloadConfig) -> Work:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    references, captions = _load_tokenized_texts(setting)
    references_by_item = dict(enumerate(references))
    captions_by_item = {index: [caption] for index, caption in enumerate(captions)}

    def compute_scores() -> None:
        for scorer in (Bleu(4), Rouge(), Cider()):
            scorer.compute_score(references_by_item, captions_by_item)

    return compute_scores


def prepare_capmake_process(_: str, setting: WorkloadConfig) -> Work:
    return _prepare_process(CAPMAKE_SCRIPT, setting)


def prepare_pycocoevalcap_process(_: str, setting: WorkloadConfig) -> Work:
    return _prepare_process(PYCOCOEVALCAP_SCRIPT, setting)


def _prepare_process(script: str, setting: WorkloadConfig) -> Work:
    for name, values in zip(("references", "captions"), _load_texts(setting), strict=True):
        Path(f"{name}.json").write_text(json.dumps(dict(enumerate(values))))
    return partial(subprocess.run, [sys.executable, "-c", LOAD_SCRIPT + script], check=True, capture_output=True)


def _load_texts(setting: WorkloadConfig) -> tuple[list[list[str]], list[str]]:
    """Return the references, and each item's first reference as the system's caption."""
    from capmake.data.readers.formats import read_annotations

    if setting.msrvtt:
        references = list(read_annotations("msrvtt", [setting.msrvtt]).captions.values())
    else:
        references = [list(map(inputs.format_caption, texts)) for texts in inputs.generate_captions(2990, 20)]
    return references, [texts[0] for texts in references]


def _load_tokenized_texts(setting: WorkloadConfig) -> tuple[list[list[str]], list[str]]:
    from capmake.text.ptb import tokenize_ptb

    references, _ = _load_texts(setting)
    tokenized_texts = iter(tokenize_ptb(list(chain.from_iterable(references))))
    references = [list(islice(tokenized_texts, len(texts))) for texts in references]
    return references, [texts[0] for texts in references]
