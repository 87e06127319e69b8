"""Times a tiled matrix product under numba's own simulator and under warpgrind's CPU engine with all checks.

Usage: python benches/numba_matmul.py WARPGRIND [SIZE]
"""

import os
import subprocess
import sys
import time
from typing import Any

import numpy as np
from numba import cuda, float32

TILE = 16


def measure(size: int) -> None:
    """Prints the seconds that the first launch takes, with its compilation, and the second."""

    def product(a: Any, b: Any, c: Any) -> None:
        left = cuda.shared.array((TILE, TILE), float32)
        right = cuda.shared.array((TILE, TILE), float32)
        column, row = cuda.grid(2)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0)
        for start in range(0, a.shape[1], TILE):
            left[y, x] = a[row, start + x]
            right[y, x] = b[start + y, column]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[y, k] * right[k, x]
            cuda.syncthreads()
        c[row, column] = total

    kernel = cuda.jit(product)[(size // TILE, size // TILE), (TILE, TILE)]
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    arrays = cuda.to_device(a), cuda.to_device(b), cuda.device_array((size, size), np.float32)
    for _ in range(2):
        start = time.perf_counter()
        kernel(*arrays)
        cuda.synchronize()
        print(time.perf_counter() - start)
    np.testing.assert_allclose(arrays[2].copy_to_host(), a @ b, rtol=1e-4)


def times(prefix: list[str], size: str, simulate: bool) -> list[float]:
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulate)), "PYTHONWARNINGS": "ignore"}
    command = [*prefix, sys.executable, __file__, "--measure", size]
    return [float(word) for word in subprocess.check_output(command, env=environment).split()]


def compare(warpgrind: str, size: str = "128") -> None:
    simulated, checked = times([], size, True), times([warpgrind, "--engine", "cpu"], size, False)
    for launch, theirs, ours in zip(("first", "second"), simulated, checked, strict=True):
        print(f"{launch} launch: simulator {theirs:.2f} s, warpgrind {ours:.4f} s, {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--measure":
        measure(int(sys.argv[2]))
    else:
        compare(*sys.argv[1:])
