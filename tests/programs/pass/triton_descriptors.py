# Triton's tensor descriptors, made on the host and on the device, and blocks that work in clusters.
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()
M, N, K = 200, 64, 160


@triton.jit
def matmul(a, b, c, k, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK
    total = tl.zeros((BLOCK, 64), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([start, 0]), total)
    c.store([row, 0], total)


@triton.jit
def add_to(source, target, m, n):
    origin = tl.make_tensor_descriptor(source, [m, n], [n, 1], [32, 64])
    sums = tl.make_tensor_descriptor(target, [m, n], [n, 1], [32, 64])
    row = tl.program_id(0) * 32
    sums.atomic_add([row, 0], 2 * origin.load([row, 0]))


triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=DEVICE))
a, b = torch.randint(-3, 4, (M, K)).half(), torch.randint(-3, 4, (K, N)).half()
product, left, right = a.float() @ b.float(), a.to(DEVICE), b.to(DEVICE)
for blocks in 1, 2:
    c = torch.empty((M, N), device=DEVICE)
    boxes = [(left, [128, 64]), (right, [64, 64]), (c, [128, 64])]
    matmul[(2,)](*(TensorDescriptor.from_tensor(*box) for box in boxes), K, 128, num_ctas=blocks)
    assert torch.equal(c.cpu(), product)

sums = product.to(DEVICE, copy=True)
add_to[(7,)](c, sums, M, N)
assert torch.equal(sums.cpu(), 3 * product)
