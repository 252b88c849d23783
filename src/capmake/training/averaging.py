"""Stochastic weight averaging (Izmailov et al., 2018), over every step after a given epoch."""

from collections.abc import Iterable, Mapping

from torch import Tensor
from torch.optim.swa_utils import AveragedModel, update_bn

from capmake.models.decoder import Decoder, Encoding
from capmake.models.features import Features
from capmake.training.batches import Batch

MODULE_PREFIX = "module."  # of the decoder's keys in the stored state


class WeightAverage(AveragedModel):
    module: Decoder

    def forward(self, features: Features) -> Encoding:
        """Run the only part of a decoder that may contain batch norm."""
        return self.module.encode_features(features)

    def update_batch_norm(self, batches: Iterable[Batch]) -> None:
        """Recompute the batch norm statistics, which are not valid for averaged weights."""
        update_bn(((batch.features,) for batch in batches), self)

    def get_trainable_state(self) -> dict[str, Tensor]:
        state = {"n_averaged": self.n_averaged}
        for key, tensor in self.module.get_trainable_state().items():
            state[MODULE_PREFIX + key] = tensor
        return state

    def load_trainable_state(self, state: Mapping[str, Tensor]) -> None:
        module_state = {key.removeprefix(MODULE_PREFIX): tensor for key, tensor in state.items()}
        self.n_averaged.copy_(module_state.pop("n_averaged"))
        self.module.load_trainable_state(module_state)
