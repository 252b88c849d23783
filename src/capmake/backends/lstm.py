"""An LSTM that uses PyTorch's fused kernels for a sequence and for a single step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

LSTMState = tuple[Tensor, Tensor]  # hidden state and cell state


class FusedLSTM(nn.LSTM):
    """Runs in fp32, because autocast may give cuDNN fp16, in which small gradients underflow."""

    def forward(self, input: Any, hx: LSTMState | None = None) -> tuple[Any, LSTMState]:
        with torch.autocast(self.all_weights[0][0].device.type, enabled=False):
            if not self._is_single_step(input):
                return super().forward(input, hx)
            if hx is None:
                zeros = input.new_zeros(1, input.shape[1], self.hidden_size)
                hx = (zeros, zeros)
            state = (hx[0].squeeze(0), hx[1].squeeze(0))
            hidden, cell = torch.lstm_cell(input.squeeze(0), state, *self.all_weights[0])
        return hidden[None], (hidden[None], cell[None])

    def _is_plain_layer(self) -> bool:
        """Return whether this is one unidirectional, time-major layer with biases and no projection."""
        return self.num_layers == 1 and self.bias and not (self.bidirectional or self.batch_first or self.proj_size)

    def _is_single_step(self, inputs: Tensor | PackedSequence) -> bool:
        return self._is_plain_layer() and isinstance(inputs, Tensor) and inputs.dim() == 3 and len(inputs) == 1
