"""Prepare capmake's training, search and reward workloads, which run the pipeline's code on a feature store."""

from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import inputs
from benchmarks.measure import Work, WorkloadConfig
from capmake.backends.device import keep_freed_memory
from capmake.config.decoding import BAD_ENDINGS, DecodingConfig
from capmake.config.models import AttentionLSTMConfig, LSTMConfig, TransformerConfig
from capmake.config.runs import POLICY_RATE, RunConfig
from capmake.data.splits import Split
from capmake.decoding.search import Search
from capmake.features.recipe import ImportRecipe
from capmake.features.store import StoredFeatures, list_shard_locations, read_items, write_index, write_shard
from capmake.text.vocabulary import END_ID, UNKNOWN_ID, WordTokenizer
from capmake.training.batches import CaptionDataset
from capmake.training.epoch_state import EpochState
from capmake.training.inputs import TrainingInputs
from capmake.training.rewards import MetricReward
from capmake.training.trainer import Trainer

MODELS = {"lstm": LSTMConfig(), "attention": AttentionLSTMConfig(), "transformer": TransformerConfig()}


def prepare_training_step(row: str, setting: WorkloadConfig) -> Work:
    trainer = create_trainer(row, setting)
    datasets = []
    for references in inputs.generate_reference_batches(row, inputs.generate_items(row, setting)):
        split = _create_split(references)
        datasets.append(CaptionDataset(split, trainer.inputs.vocabulary, trainer.inputs.features, inputs.MAX_WORDS))
    dataset_cycle = cycle(datasets)
    epochs = count(1)
    keep_freed_memory()  # as the train stage does

    def run_step() -> object:
        trainer.dataset = next(dataset_cycle)
        return list(trainer.run_steps(EpochState(next(epochs))))  # an epoch is one batch

    return run_step


def prepare_beam_search(row: str, setting: WorkloadConfig) -> Work:
    trainer = create_trainer(row, setting)
    decoding = DecodingConfig(search="beam", precision=trainer.precision)
    search = Search(trainer.model.eval(), trainer.inputs.vocabulary, inputs.MAX_WORDS, decoding, BAD_ENDINGS)

    def run_search() -> object:
        return list(search.generate_captions(read_items(trainer.inputs.features, trainer.inputs.train.row_indices)))

    return run_search


def prepare_reward(_: str, __: WorkloadConfig) -> Work:
    references, samples = inputs.generate_reward_inputs()
    vocabulary = _create_vocabulary(inputs.VOCABULARY_SIZE)
    reward = MetricReward({"cider_d": 1}, _create_split(references), _create_split([]), count_end_token=True)
    token_ids = vocabulary.encode(list(map(inputs.format_caption, samples)), inputs.MAX_WORDS)
    item_rows = np.arange(len(token_ids)) // inputs.SAMPLES_PER_ITEM

    def compute_rewards() -> object:
        return reward(item_rows, vocabulary.decode(token_ids, keep_end=True))

    return compute_rewards


def create_training_inputs(items: inputs.Items) -> TrainingInputs:
    """Create training inputs, with a feature store in the working directory."""
    split = _create_split(items.references)
    return TrainingInputs(
        split, split, _create_vocabulary(items.vocabulary_size), [_create_store(items.features)], None
    )


def create_trainer(row: str, setting: WorkloadConfig) -> Trainer:
    """Create the trainer of a training or beam row. Its epoch is one batch."""
    task, architecture = row.split("_")
    settings: dict[str, Any] = {
        "model": MODELS[architecture],
        "batch_size": 65_536,
        "captions_per_item": 5,
        "rate": POLICY_RATE,
        "precision": setting.precision,
    }
    if task == "scst" and architecture == "lstm":
        settings["objective"] = "scst"
    elif task == "scst":
        settings |= {"objective": "leave_one_out", "samples": inputs.SAMPLES_PER_ITEM}
    trainer = Trainer(
        row, RunConfig.model_validate(settings), create_training_inputs(inputs.generate_items(row, setting))
    )
    if task != "xe":
        encoder = trainer.model.get_submodule("project" if architecture == "lstm" else "tokens")
        inputs.imitate_reference_distribution(encoder, trainer.model.output, END_ID)
    return trainer


def _create_vocabulary(size: int) -> WordTokenizer:
    return WordTokenizer(inputs.format_caption([word_id]) for word_id in range(UNKNOWN_ID + 1, size))


def _create_split(references: list[list[inputs.Caption]]) -> Split:
    texts = [list(map(inputs.format_caption, captions)) for captions in references]
    return Split(pd.DataFrame(index=range(len(references))), texts)


def _create_store(features: np.ndarray) -> StoredFeatures:
    store_directory = Path("store").absolute()
    write_shard(store_directory, {str(row): tokens for row, tokens in enumerate(features)})
    locations = list(list_shard_locations(store_directory).values())
    write_index(Path("index.h5"), ImportRecipe(files={"all": [Path()]}, content=""), locations, None)
    return StoredFeatures(Path("index.h5"))
