# engines: cpu
"""CuPy's uses of cuBLAS, compared with NumPy."""

import cupy
import numpy
from cupy import cublas

random = numpy.random.default_rng(0)


def sample(dtype: str, *shape: int) -> numpy.ndarray:
    """Small whole numbers, so that every result is exact."""
    real, imaginary = random.integers(-3, 4, (2, *shape))
    return (real + 1j * imaginary if dtype in "FD" else real).astype(dtype)


def same(result: cupy.ndarray, expected: numpy.ndarray) -> None:
    numpy.testing.assert_array_equal(result.get(), expected)


for dtype in "fdFD":
    a, b, x, y = sample(dtype, 5, 7), sample(dtype, 7, 3), sample(dtype, 7), sample(dtype, 7)
    da, db, dx, dy = map(cupy.asarray, (a, b, x, y))
    same(da @ db, a @ b)
    same(db.T @ da.T, b.T @ a.T)
    same(da.dot(dx), a @ x)
    same(cupy.asfortranarray(da), a)
    same(cublas.gemm("H", "N", da, da, alpha=2), 2 * a.conj().T @ a)
    same(cublas.geam("N", "T", 2, da, cupy.asarray(3, dtype), cupy.asarray(a.T.copy())), 5 * a)
    same(cublas.dotc(dx, dy), numpy.vdot(x, y))
    assert cublas.dotu(dx, dy, out=numpy.empty((), dtype)) == x @ y
    numpy.testing.assert_allclose(cublas.nrm2(dx).get(), numpy.linalg.norm(x), rtol=1e-6)
    same(cublas.asum(dx), abs(x.real).sum() + abs(x.imag).sum())
    cublas.axpy(2, dx, dy)
    cublas.scal(-1, dy)
    same(dy, -(2 * x + y))
    cublas.gemv("T", 1, db.T, dx[:3], 2, dy)
    same(dy, b @ x[:3] - 2 * (2 * x + y))
    cublas.gerc(1, dx, dx[:3], db)
    same(db, b + numpy.outer(x, x[:3].conj()))

# Strided batches, batches by pointers, half precision, and a product that is shared between threads.
for dtype, left, right in [
    ("f", (4, 5, 6), (4, 6, 2)),
    ("f", (2, 1, 5, 6), (3, 6, 2)),
    ("e", (9, 8), (8, 7)),
    ("f", (300, 250), (250, 301)),
]:
    a, b = sample(dtype, *left), sample(dtype, *right)
    same(cupy.asarray(a) @ cupy.asarray(b), a @ b)

# Rows that were never written spoil only their own rows of the product.
a, b = sample("f", 2, 4), sample("f", 4, 4)
padded = cupy.empty((8, 4), "f")
padded[:2].set(a)
same((padded @ cupy.asarray(b))[:2], a @ b)
