# Mistakes that PyTorch's memory pool hides, in a Triton kernel, in an extension and between PyTorch's own operations.
import ctypes
import os
import sys

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0"
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # For `ninja`.

import torch
import triton
import triton.language as tl
from torch.utils.cpp_extension import load_inline


@triton.jit
def accumulate(total, values, n):
    at = tl.arange(0, 128)
    value = tl.load(values + at, mask=at < n)  #~ use-after-free
    tl.store(total + at, tl.load(total + at, mask=at < n) + value, mask=at < n)


@triton.jit
def fill(out, n):
    at = tl.arange(0, 128)
    tl.store(out + at, 1.0, mask=at < n)  #~ out-of-bounds


class Address:
    def __init__(self, tensor):
        self.dtype, address = tensor.dtype, tensor.data_ptr()
        self.data_ptr = lambda: address


# The block held zeros, so on its own the program would print the right answer.
torch.zeros(100, device="cuda")
total = torch.empty(100, device="cuda")
ones = torch.ones(100, device="cuda")
accumulate[(1,)](total, ones, 100)
print(total.cpu()[0])  #~ uninitialized

# The launch leaves out the last elements, and only PyTorch's operations read them.
short = torch.empty(100, device="cuda")
fill[(1,)](short, 90)
print(torch.allclose(short, ones))  #~ uninitialized (cpu)

side = torch.cuda.Stream()
torch.cuda.synchronize()
with torch.cuda.stream(side):
    ones.copy_(torch.ones(100).pin_memory(), non_blocking=True)  #~ stream-race
torch.empty(100, device="cuda")  # Its free orders nothing.
total.copy_(ones)  #~ stream-race
torch.cuda.synchronize()
with torch.cuda.stream(side):
    total.zero_()  #~ stream-race (cpu)
total[:10].sum()  #~ stream-race (cpu)
torch.cuda.synchronize()

fill[(1,)](torch.empty(100, device="cuda"), 101)

SOURCE = """
__global__ void scale(float *values, int n) {
  int i = threadIdx.x;
  if (i <= n) values[i] = 2;  //~ out-of-bounds
}

extern "C" void launch(float *values, int n) { scale<<<1, 128>>>(values, n); }
"""
library = load_inline("scale", "", SOURCE, is_python_module=False, no_implicit_headers=True)
ctypes.CDLL(library).launch(ctypes.c_void_p(ones.data_ptr()), 100)

accumulate[(1,)](ones, Address(torch.ones(100, device="cuda")), 100)
torch.cuda.synchronize()
