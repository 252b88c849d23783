"""Prepare DeepCaption's workloads: its model, loss and reward at capmake's default LSTM size, on a preloaded batch."""

import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from benchmarks import inputs
from benchmarks.measure import Work, WorkloadConfig
from capmake.backends.device import get_default_device

START_ID, END_ID = 1, 2
UNUSED_IMPORTS = ["dataset", "gensim", "gensim.scripts.glove2word2vec", "nltk", "nltk.translate.bleu_score"]
MODEL_SIZES = {"embed_size": 512, "hidden_size": 1024, "num_layers": 2, "dropout": 0.5, "encoder_dropout": 0.5}


def prepare_training_step(row: str, setting: WorkloadConfig) -> Work:
    sys.path.insert(0, str(setting.peers / "DeepCaption"))
    sys.modules.update(dict.fromkeys(UNUSED_IMPORTS, MagicMock()))
    from model.encoder_decoder import EncoderDecoder, ModelParams
    from utils import clip_gradients

    items = inputs.generate_items(row, setting)
    device = get_default_device()
    model_parameters = ModelParams(MODEL_SIZES | {"features": "stored.lmdb"})
    feature_dims = [items.features.shape[2], 0]
    model = EncoderDecoder(model_parameters, device, items.vocabulary_size, None, feature_dims).train()
    optimizer = torch.optim.Adam(model.get_opt_params(), 5e-5, weight_decay=1e-6)
    features = torch.from_numpy(items.features[:, 0]).to(device)
    prepare_loss = _prepare_cross_entropy_loss if row.startswith("xe") else _prepare_self_critical_loss
    loss_functions = []
    for references in inputs.generate_reference_batches(row, items):
        loss_functions.append(prepare_loss(model, features, items._replace(references=references)))
    loss_function_cycle = cycle(loss_functions)

    def run_step() -> float:
        compute_loss = next(loss_function_cycle)
        with setting.enable_autocast():
            loss = compute_loss()
        model.zero_grad()
        loss.backward()
        clip_gradients(optimizer, 0.1)
        optimizer.step()
        return loss.item()

    return run_step


def _prepare_cross_entropy_loss(model: Any, features: torch.Tensor, items: inputs.Items) -> Callable[[], torch.Tensor]:
    sequences = [torch.tensor([START_ID, *references[0], END_ID]) for references in items.references]
    sequences.sort(key=len, reverse=True)
    captions = pad_sequence(sequences, batch_first=True).to(features.device)
    lengths = list(map(len, sequences))
    targets = pack_padded_sequence(captions, lengths, batch_first=True).data

    def compute_loss() -> torch.Tensor:
        logits = model(features, features, captions, lengths, None)
        return torch.nn.functional.cross_entropy(logits, targets)

    return compute_loss


def _prepare_self_critical_loss(model: Any, features: torch.Tensor, items: inputs.Items) -> Callable[[], torch.Tensor]:
    from eval.ciderD.ciderD import CiderD
    from model.loss import SelfCriticalLoss
    from vocabulary import Vocabulary

    references = [list(map(inputs.format_caption, captions)) for captions in items.references]
    vocabulary = Vocabulary()
    for token in vocabulary.special_tokens:
        vocabulary.add_word(token)
    for word_id in range(inputs.FIRST_WORD_ID, items.vocabulary_size):
        vocabulary.add_word(inputs.format_caption([word_id]))
    inputs.write_frequencies(references, Path("frequencies.p"))
    scorers = {"CIDEr-D": CiderD(df="frequencies.p")}
    criterion = SelfCriticalLoss()
    # The decoder's first step consumes the image features.
    inputs.imitate_reference_distribution(model.encoder, model.decoder.linear, END_ID, first_step=-1)

    def decode_ids(**options: bool) -> Any:
        return model.sample(
            features, features, None, max_seq_length=inputs.MAX_WORDS, start_token_id=START_ID, **options
        )

    def compute_loss() -> torch.Tensor:
        sampled_ids, log_probabilities, _ = decode_ids(
            stochastic_sampling=True, output_logprobs=True, output_outputs=True
        )
        model.eval()
        with torch.no_grad():
            greedy_ids = decode_ids()
        model.train()
        sampled_ids = model.decoder.alt_prob_to_tensor(sampled_ids, features.device)
        greedy_ids = model.decoder.alt_prob_to_tensor(greedy_ids, features.device)
        return criterion(sampled_ids, log_probabilities, greedy_ids, references, scorers, vocabulary)

    return compute_loss
