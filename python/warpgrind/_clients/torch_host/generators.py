"""Random numbers that follow a CUDA generator's seed and offset, so that seeding and saving its state work."""

import contextlib
import threading
from collections.abc import Iterator

import torch

# A CUDA generator's offset is always a multiple of this.
_STEP = 4

_lock = threading.RLock()


def draw(generator: torch.Generator | None) -> int:
    """Advances a CUDA generator, or the default one, and gives a seed for one operation."""
    if generator is None:
        generator = torch.cuda.default_generators[0]
    if generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + _STEP)
    return hash((generator.initial_seed(), offset))


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Lends the CPU's default generator to an operation, since not all of them can be given another."""
    if seed is None:
        yield
        return
    with _lock:
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(state)
