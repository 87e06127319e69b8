# Triton as its users write it: tensors made on the device, autotuning, and results compared with PyTorch's.
import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
tried = set()


def configurations(*choices):
    def note(arguments):
        tried.add(arguments["BLOCK"])

    return [triton.Config({"BLOCK": block}, num_warps=warps, pre_hook=note) for block, warps in choices]


@triton.autotune(configurations((128, 2), (512, 4)), key=["n"])
@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@triton.jit
def softmax(scores, out, rows, width, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        column = tl.arange(0, BLOCK)
        x = tl.load(scores + row * width + column, mask=column < width, other=float("-inf"))
        weight = tl.exp(x - tl.max(x, 0))
        tl.store(out + row * width + column, weight / tl.sum(weight, 0), mask=column < width)


@triton.autotune(configurations((32, 2), (64, 4)), key=["m", "n", "k"])
@triton.jit
def matmul(a, b, c, m, n, k, BLOCK: tl.constexpr):
    row = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + row % m * k + inner[None, :], mask=inner[None, :] < k, other=0.0)
        right = tl.load(b + inner[:, None] * n + column % n, mask=inner[:, None] < k, other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + row * n + column, total.to(tl.float16), mask=(row < m) & (column < n))


@triton.jit
def center(values, WIDTH: tl.constexpr):
    at = values + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(at, tl.load(at) - tl.sum(tl.load(at)) / WIDTH)


torch.manual_seed(0)
x, y = torch.rand(2, 1000, device=DEVICE)
out = torch.empty_like(x)
add[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, y, out, 1000)
assert torch.max(torch.abs(out - (x + y))) == 0

scores = torch.randn(7, 200, device=DEVICE)
out = torch.empty_like(scores)
assert triton.testing.do_bench(lambda: softmax[(3,)](scores, out, 7, 200, BLOCK=256), warmup=1, rep=1) > 0
assert torch.allclose(out, torch.softmax(scores, axis=1))

a, b = (torch.randn(shape, device=DEVICE, dtype=torch.float16) for shape in [(80, 112), (112, 96)])
c = torch.empty((80, 96), device=DEVICE, dtype=torch.float16)
matmul[lambda meta: (triton.cdiv(80, meta["BLOCK"]), triton.cdiv(96, meta["BLOCK"]))](a, b, c, 80, 96, 112)
torch.testing.assert_close(c, torch.matmul(a, b), atol=1e-2, rtol=1e-2)
assert tried == {32, 64, 128, 512}

# Eight threads load each element, and one of them stores it in place.
rows = torch.randn(3, 16, device=DEVICE)
expected = rows - rows.mean(1, keepdim=True)
center[(3,)](rows, WIDTH=16)
torch.testing.assert_close(rows, expected)
