"""The fused cells that PyTorch's recurrent layers call on a GPU, which have no CPU kernel."""

from collections.abc import Callable
from typing import Any

import torch


def _lstm_cell(
    inputs: torch.Tensor,
    hidden: torch.Tensor,
    state: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    enter, forget, cell, leave = (_biased(inputs, input_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    enter, forget, cell, leave = gates = enter.sigmoid(), forget.sigmoid(), cell.tanh(), leave.sigmoid()
    state = forget * state + enter * cell
    return leave * state.tanh(), state, torch.cat(gates, 1)


def _lstm_cell_backward(
    of_hidden: torch.Tensor | None,
    of_state: torch.Tensor | None,
    before: torch.Tensor,
    after: torch.Tensor,
    gates: torch.Tensor,
    has_bias: bool,
) -> tuple[torch.Tensor | None, ...]:
    enter, forget, cell, leave = gates.chunk(4, 1)
    of_hidden = torch.zeros_like(after) if of_hidden is None else of_hidden
    of_state = _biased(of_hidden * leave * (1 - after.tanh() ** 2), of_state)
    parts = [cell * enter * (1 - enter), before * forget * (1 - forget), enter * (1 - cell**2)]
    of_gates = torch.cat([*(of_state * part for part in parts), of_hidden * after.tanh() * leave * (1 - leave)], 1)
    return of_gates, of_state * forget, of_gates.sum(0) if has_bias else None


def _gru_cell(
    inputs: torch.Tensor,
    hidden: torch.Tensor,
    state: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    given, kept = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    new = (given[2] + reset * kept[2]).tanh()
    return new + update * (state - new), torch.cat([reset, update, new, state, kept[2]], 1)


def _gru_cell_backward(of_hidden: torch.Tensor, saved: torch.Tensor, has_bias: bool) -> tuple[torch.Tensor | None, ...]:
    reset, update, new, state, kept = saved.chunk(5, 1)
    of_new = of_hidden * (1 - update) * (1 - new**2)
    shared = [of_new * kept * reset * (1 - reset), of_hidden * (state - new) * update * (1 - update)]
    of_gates = torch.cat([*shared, of_new], 1), torch.cat([*shared, of_new * reset], 1)
    return *of_gates, of_hidden * update, *(own.sum(0) if has_bias else None for own in of_gates)


def _biased(values: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return values if bias is None else values + bias


CELLS: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
}
