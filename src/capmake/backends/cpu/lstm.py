"""An LSTM written as linear layers, so that it gets their optimizations and projects all inputs in one product."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from capmake.backends.cpu.linear import apply_linear
from capmake.backends.lstm import FusedLSTM, LSTMState
from capmake.backends.optimizations import Optimization, is_active


class UnrolledLSTM(FusedLSTM):
    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def forward(self, input: Any, hx: LSTMState | None = None) -> tuple[Any, LSTMState]:
        is_sorted_sequence = isinstance(input, PackedSequence) and input.sorted_indices is None
        is_supported = self._is_single_step(input) or (self._is_plain_layer() and is_sorted_sequence)
        if not (is_supported and is_active(Optimization.UNROLLED_LSTM)):
            return super().forward(input, hx)
        state = None
        if hx is not None:
            state = (hx[0].squeeze(0), hx[1].squeeze(0))
        if is_sorted_sequence:
            outputs, (hidden, cell) = self._run_sequence(input, state)
            return outputs, (hidden[None], cell[None])
        hidden, cell = self._apply_cell(self._project_inputs(input.squeeze(0)), state)
        return hidden[None], (hidden[None], cell[None])

    def _run_sequence(self, inputs: PackedSequence, state: LSTMState | None) -> tuple[PackedSequence, LSTMState]:
        """Return the outputs and each row's final state. Step s computes the first `batch_sizes[s]` rows."""
        hidden_states = []
        final_hidden = torch.empty(0, self.hidden_size)
        final_cell = torch.empty(0, self.hidden_size)
        for input_gates in self._project_inputs(inputs.data).split(inputs.batch_sizes.tolist()):
            row_count = len(input_gates)
            if state is not None and row_count < len(state[0]):
                final_hidden = torch.cat([state[0][row_count:], final_hidden])
                final_cell = torch.cat([state[1][row_count:], final_cell])
                state = (state[0][:row_count], state[1][:row_count])
            state = self._apply_cell(input_gates, state)
            hidden_states.append(state[0])
        assert state is not None
        final_state = (torch.cat([state[0], final_hidden]), torch.cat([state[1], final_cell]))
        return PackedSequence(torch.cat(hidden_states), inputs.batch_sizes), final_state

    def _project_inputs(self, inputs: Tensor) -> Tensor:
        """Compute the inputs' term of the gates."""
        return apply_linear(inputs, self.weight_ih_l0, self.bias_ih_l0)

    def _apply_cell(self, input_gates: Tensor, state: LSTMState | None) -> LSTMState:
        """Compute the next state in fp32. A `state` of None stands for zeros."""
        hidden_gates = self.bias_hh_l0
        if state is not None:
            hidden_gates = apply_linear(state[0], self.weight_hh_l0, self.bias_hh_l0)
        input_gate, forget_gate, candidate, output_gate = (input_gates + hidden_gates).float().chunk(4, 1)
        cell = input_gate.sigmoid() * candidate.tanh()
        if state is not None:
            cell = cell.addcmul(forget_gate.sigmoid(), state[1])
        return output_gate.sigmoid() * cell.tanh(), cell
