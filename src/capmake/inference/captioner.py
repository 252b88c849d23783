"""`capmake.load`: caption files with a model directory's decoders, vocabulary and encoders."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, tee
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch

from capmake.artifacts.model_description import Member
from capmake.artifacts.model_directory import MemberFiles, ModelDirectory, combine_models
from capmake.backends.device import get_default_device
from capmake.config.decoding import DecodingConfig, override_decoding
from capmake.config.ensembles import make_ensemble
from capmake.config.section import validate_section
from capmake.decoding.consensus import Consensus, StratifiedSampler, allocate_samples
from capmake.decoding.search import Candidate, CaptionGenerator, Item, Search
from capmake.errors import CapmakeError, format_truncated_list, summarize_exception
from capmake.inference.inputs import InputReader, Inputs, Paths
from capmake.metrics.frequencies import Frequencies
from capmake.models import build_decoder
from capmake.models.decoder import Decoder
from capmake.models.ensemble import EnsembleDecoder
from capmake.text.normalization import detokenize_caption
from capmake.utils.progress import show_progress


class CaptionResult(NamedTuple):
    file: str
    candidates: list[Candidate]  # best first; empty after an error
    error: str = ""

    @property
    def caption(self) -> str | None:
        if not self.candidates:
            return None
        return self.candidates[0].caption


class UnreadableFilesError(CapmakeError):
    """Raised once all other files are captioned. `captions` has None for those that could not be read."""

    def __init__(self, results: list[CaptionResult]) -> None:
        errors = [result.error for result in results if result.error]
        super().__init__(format_truncated_list(errors, 3))
        self.captions = [result.caption for result in results]


class Captioner:
    """A loaded model. The keyword arguments `decoding` of each method override its decoding settings."""

    def __init__(self, model: ModelDirectory) -> None:
        self.model_directory = model
        self.description = model.description
        self.members = []
        for member, files in zip(self.description.members, model.member_files, strict=True):
            self.members.append(_load_decoder(member, files))
        self.input_reader = InputReader(model)

    def caption(self, paths: Paths, **decoding: Any) -> list[str]:
        """Return a caption for each image or video. A directory expands to its media files, sorted by name."""
        return [candidates[0].caption for candidates in self.candidates(paths, **decoding)]

    def candidates(self, paths: Paths, **decoding: Any) -> list[list[Candidate]]:
        """Return up to `n_best` captions for each image or video, with their scores."""
        results = list(self.results(paths, **decoding))
        if any(result.error for result in results):
            raise UnreadableFilesError(results)
        return [result.candidates for result in results]

    def results(self, paths: Paths | Inputs, **decoding: Any) -> Iterator[CaptionResult]:
        """Yield each file's name with its captions or its error, in input order."""
        inputs = paths if isinstance(paths, Inputs) else self.input_reader.list_inputs(paths)
        items, search_items = tee(inputs.read_items())  # the search reads ahead to fill its batches
        readable_items = (item for item in search_items if not isinstance(item, CapmakeError))
        candidate_lists = self.build_caption_generator(**decoding).generate_candidates(readable_items)
        for name, item in zip(show_progress(inputs.names, "captions"), items, strict=True):
            if isinstance(item, CapmakeError):
                yield CaptionResult(name, [], str(item))
            else:
                yield CaptionResult(name, self.detokenize_candidates(next(candidate_lists)))

    def caption_features(self, items: Iterable[Item], **decoding: Any) -> list[str]:
        """Return a caption for each of `items`. An item is a list with a `[tokens, dim]` array for each encoder."""
        captions = []
        for candidates in self.build_caption_generator(**decoding).generate_candidates(map(self._validate_item, items)):
            captions.append(self.detokenize_candidates(candidates)[0].caption)
        return captions

    def detokenize_candidates(self, candidates: list[Candidate]) -> list[Candidate]:
        """Convert the space-separated tokens of `candidates` to written text."""
        tokenizer_name = self.description.tokeniser
        return [Candidate(detokenize_caption(tokens, tokenizer_name), score) for tokens, score in candidates]

    def build_caption_generator(self, **decoding: Any) -> CaptionGenerator:
        """Build the search for the model's decoding settings, as overridden by `decoding`."""
        settings = validate_section(DecodingConfig, override_decoding(self.description.decoding.to_dict(), decoding))
        weights = [member.weight for member in self.description.members]
        if settings.search != "consensus":
            return self._build_search(Search, weights, settings)

        samplers = []
        for index, sample_count in enumerate(allocate_samples(settings.samples, weights)):
            if not sample_count:
                continue
            one_hot_weights = [0.0] * len(weights)
            one_hot_weights[index] = 1.0
            overrides = {"search": "sample", "n_best": sample_count, "seed": settings.seed + index}
            sampler_settings = settings.model_copy(update=overrides)
            samplers.append(self._build_search(StratifiedSampler, one_hot_weights, sampler_settings))
        return Consensus(samplers, Frequencies.load(self.model_directory.frequencies_path), settings.n_best)

    def _build_search(self, search_class: type[Search], weights: Sequence[float], settings: DecodingConfig) -> Search:
        """Build a search over the members whose `weights` are not zero."""
        first_files, *other_files = compress(self.model_directory.member_files, weights)
        vocabulary = first_files.vocabulary
        for files in other_files:
            if files.vocabulary.get_spellings() != vocabulary.get_spellings():
                raise CapmakeError('These models have different vocabularies, so they require `search="consensus"`')

        description = self.description
        recipe_keys = [recipe.key for recipe in description.encoders]
        encoder_indices = []
        for member in description.members:
            encoder_indices.append(list(map(recipe_keys.index, member.encoders)))
        decoder = EnsembleDecoder(self.members, weights, encoder_indices)
        return search_class(decoder, vocabulary, description.max_words, settings, description.bad_endings)

    @cached_property
    def _feature_dims(self) -> list[int]:
        """The feature dimension of each encoder."""
        dims_by_key: dict[str, int] = {}
        for member in self.description.members:
            dims_by_key.update(zip(member.encoders, member.feature_dims, strict=True))
        return [dims_by_key[recipe.key] for recipe in self.description.encoders]

    def _validate_item(self, item: Item) -> Item:
        """Return `item`, or raise CapmakeError unless it has a non-empty `[tokens, dim]` array for each encoder."""
        shapes = list(map(np.shape, item))
        actual_dims = [shape[1:] for shape in shapes]
        expected_dims = [(dim,) for dim in self._feature_dims]
        if actual_dims != expected_dims or not all(map(len, item)):
            raise CapmakeError(
                f"An item needs a [tokens, dim] array for each dim in {self._feature_dims}, and has {shapes[:5]}"
            )
        return item


def load(directory: str | PathLike[str], *others: str | PathLike[str], weights: Sequence[float] = ()) -> Captioner:
    """Load a model `directory`, such as `results/models/xe`, or its ensemble with `others` under `weights`."""
    paths = list(map(Path, (directory, *others)))
    settings: dict[str, Any] = {"members": list(map(str, paths))}
    if len(weights):
        settings["weights"] = list(weights)
    ensemble = make_ensemble("capmake.load", settings)
    return Captioner(combine_models(paths, ensemble.weights))


def _load_decoder(member: Member, files: MemberFiles) -> Decoder:
    with torch.device("meta"):  # skips the random initialization
        decoder = build_decoder(member.model, member.feature_dims, len(files.vocabulary), files.vocabulary.special_ids)
    try:
        decoder.load_trainable_state(safetensors.torch.load_file(files.weights), assign=True)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise CapmakeError(f"{files.weights} is corrupt: {summarize_exception(error)}") from None
    return decoder.to(get_default_device()).eval()
