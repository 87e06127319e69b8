"""The bytes of a CUDA tensor as the host sees them, and what the library is told about them."""

import enum
import functools
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_uint64, c_void_p

import torch

from ... import _native

_reach = _native.function("warpgrind_host_reach", c_void_p, c_char_p, c_uint64, c_uint64)
_did = _native.function("warpgrind_host_did", None, c_char_p, c_void_p, c_void_p, c_size_t)
_has_undefined = _native.function("warpgrind_host_has_undefined", c_bool, c_uint64, c_uint64)
_read_states = _native.function("warpgrind_host_read_states", None, c_uint64, c_void_p, c_size_t)
_write_states = _native.function("warpgrind_host_write_states", None, c_uint64, c_void_p, c_size_t, c_uint64)
_origin = _native.function("warpgrind_host_origin", c_uint64, c_uint64)

CPU = torch.device("cpu")

# What a byte or an element holds. Zero is for a defined one.
NEVER_WRITTEN = 1
COMPUTED = 2


class Touch(enum.IntEnum):
    READ = 0
    WRITTEN = 1
    PARTLY_WRITTEN = 2


class Region:
    """A CUDA tensor's elements, which lie in the `size` bytes from `start`."""

    def __init__(self, tensor: torch.Tensor, operation: bytes) -> None:
        self.tensor = tensor
        self.operation = operation
        self.start = tensor.data_ptr()
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.size = (last + 1) * tensor.element_size() if tensor.numel() else 0

    @functools.cached_property
    def twin(self) -> torch.Tensor:
        """A CPU tensor over the same bytes."""
        tensor = self.tensor
        if not self.size:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
        host = _reach(self.operation, self.start, self.size)
        if not host:
            raise RuntimeError(f"{self.operation.decode()} is given a tensor that is not in live device memory")
        storage = torch._C._construct_storage_from_data_pointer(host, CPU, self.size)
        twin = torch.empty(0, dtype=tensor.dtype, device=CPU).set_(storage, 0, tensor.shape, tensor.stride())
        twin = twin.conj() if tensor.is_conj() else twin
        return torch._neg_view(twin) if tensor.is_neg() else twin

    def undefined(self) -> tuple[torch.Tensor, int] | None:
        """The state of each element and the origin of the first undefined one, if there is any."""
        if not self.size or not _has_undefined(self.start, self.size):
            return None
        everything = torch.empty(self.size, dtype=torch.uint8, device=CPU)
        _read_states(self.start, everything.data_ptr(), self.size)
        own = self._by_element(everything)
        states = own.amax(-1)
        if not states.any():
            return None
        place = torch.unravel_index(own.ne(0).view(torch.uint8).argmax(), own.shape)
        offset = sum(int(index) * stride for index, stride in zip(place, own.stride(), strict=True))
        return states, _origin(self.start + offset)

    def make_undefined(self, states: torch.Tensor, origin: int) -> None:
        everything = torch.zeros(self.size, dtype=torch.uint8, device=CPU)
        self._by_element(everything).copy_(states.unsqueeze(-1))
        _write_states(self.start, everything.data_ptr(), self.size, origin)

    def _by_element(self, everything: torch.Tensor) -> torch.Tensor:
        width = self.tensor.element_size()
        strides = [stride * width for stride in self.tensor.stride()]
        return everything.as_strided([*self.tensor.shape, width], [*strides, 1])

    def rows(self) -> list[int] | None:
        """The width, height and depth of its bytes and their two pitches, unless they have another shape."""
        width = self.tensor.element_size()
        levels = [[1, width]]
        for stride, length in sorted(zip(self.tensor.stride(), self.tensor.shape, strict=True)):
            pitch, span = stride * width, levels[-1][0] * levels[-1][1]
            if length == 1 or pitch == 0:
                continue
            if pitch < span:
                return None
            if pitch == span:
                levels[-1][1] *= length
            else:
                levels.append([pitch, length])
        if len(levels) > 3:
            return None
        (_, width), (pitch, height), (slice_pitch, depth) = [*levels, [0, 1], [0, 1]][:3]
        return [width, height, depth, pitch, slice_pitch]


def tell(operation: bytes, touches: Sequence[tuple[Touch, Region]]) -> None:
    """Puts an operation into the current stream. Bytes that it may not have touched race with nothing."""
    words: list[int] = []
    for kind, region in touches:
        rows = region.rows()
        if region.size and rows:
            words += [kind, region.start, *rows]
        elif region.size and kind != Touch.READ:
            words += [Touch.PARTLY_WRITTEN, region.start, region.size, 1, 1, 0, 0]
    _did(operation, torch._C._cuda_getCurrentRawStream(0), (c_uint64 * len(words))(*words), len(words) // 7)
