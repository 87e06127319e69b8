"""Attention in Triton, with a running softmax. `attention.py attention SCALE PASSES` prints what timing.h describes."""

import sys
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl

LENGTH, DEPTH, TILE = 256, 64, 64


def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.constexpr,
    depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    head = tl.program_id(0) * length * depth
    within = tl.arange(0, tile)[:, None] * depth + tl.arange(0, depth)[None, :]
    own = head + tl.program_id(1) * tile * depth + within
    queries = tl.load(q + own)
    highest = tl.full([tile], -float("inf"), tl.float32)
    total = tl.zeros([tile], tl.float32)
    result = tl.zeros([tile, depth], tl.float32)
    for first in range(0, length, tile):
        others = head + first * depth + within
        scores = tl.dot(queries, tl.trans(tl.load(k + others))) * 0.125
        raised = tl.maximum(highest, tl.max(scores, 1))
        shares, decay = tl.exp(scores - raised[:, None]), tl.exp(highest - raised)
        total = total * decay + tl.sum(shares, 1)
        result = tl.dot(shares.to(tl.float16), tl.load(v + others), result * decay[:, None])
        highest = raised
    tl.store(out + own, result / total[:, None])


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def main(heads: int, passes: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs = [torch.randn(heads, LENGTH, DEPTH).half() for _ in range(3)]
    arguments = [*(own.cuda() for own in inputs), torch.empty(heads, LENGTH, DEPTH, device="cuda")]
    kernel = triton.jit(attend)[heads, LENGTH // TILE]
    q, k, v = (own.float() for own in inputs)

    def on_device() -> None:
        kernel(*arguments, LENGTH, DEPTH, TILE)
        torch.cuda.synchronize()

    def on_host() -> torch.Tensor:
        return torch.softmax(q @ k.mT * 0.125, -1) @ v

    on_device()  # Triton compiles.
    torch.testing.assert_close(arguments[-1].cpu(), on_host(), atol=0.01, rtol=0)
    print(min(milliseconds(on_device) for _ in range(passes)), milliseconds(on_host))


if __name__ == "__main__":
    main(int(sys.argv[2]), int(sys.argv[3]))
