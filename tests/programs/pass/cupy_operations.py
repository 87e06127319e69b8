# Array operations, those that go through CUB, Thrust and cuRAND among them, and what programs ask of the memory pool.
import cupy as cp
import numpy as np


def summarize(xp, table):
    centred = table - table.min(axis=0)
    running = xp.cumsum(centred.sum(axis=1))
    # Over 512 elements, `nonzero` has a warp store over what it has just loaded and shuffled.
    return (
        running[running % 2 == 0],
        xp.flatnonzero(table > 50),
        centred.argmax(axis=1),
        table.sum(),
        xp.sort(table.ravel()),
    )


table = (np.arange(45 * 13, dtype=np.int64) * 7919 % 101).reshape(45, 13)
for got, expected in zip(summarize(cp, cp.asarray(table)), summarize(np, table), strict=True):
    assert np.array_equal(got.get(), expected)

numbers = cp.random.RandomState(1).standard_normal(4000, cp.float32).get()
assert abs(numbers.mean()) < 0.1 and 0.9 < numbers.std() < 1.1

pool = cp.cuda.MemoryPool()
with cp.cuda.using_allocator(pool.malloc):
    array = cp.empty(100, cp.float32)
    assert pool.used_bytes() == 512
    pool.set_limit(size=1024)
    try:
        cp.empty(1000, cp.float32)
    except cp.cuda.memory.OutOfMemoryError:
        del array
    assert pool.used_bytes() == 0
    pool.free_all_blocks()
