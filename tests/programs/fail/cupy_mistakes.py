# Mistakes that CuPy's memory pool hides, in kernels whose sources are put together in different ways.
import textwrap

import cupy as cp
import numpy as np

N = 100

ramp = cp.RawKernel(
    r"""
extern "C" __global__ void ramp(float *out, int n) {
  /* A comment
     of two lines. */
#if 0
  not compiled
#endif
  int i = threadIdx.x;
  if (i <= n) out[i] = 0.5f * i; //~ out-of-bounds
}
""",
    "ramp",
)

PREAMBLE = "#define LAST(n) \\\n  ((n) - 1)\n"


def make_look_up(element):
    source = f"""\
        extern "C" __global__ void look_up(const {element} *table, {element} *out, int n) {{
            int i = threadIdx.x;
            out[i] = ({element})table[LAST(n) - i]; //~ use-after-free
        }}
        """
    return cp.RawModule(code=PREAMBLE + textwrap.dedent(source)).get_function("look_up")


shifted = cp.ElementwiseKernel(
    "raw float32 x",
    "float32 y",
    f"y = x[i + {N // N}] * 2",  #~ out-of-bounds
    "shifted",
)

ramp((1,), (128,), (cp.empty(N, cp.float32), np.int32(N)))

address = cp.asarray(np.arange(N, dtype=np.int32)).data.ptr
make_look_up("int")((1,), (N,), (np.uint64(address), cp.empty(N, cp.int32), np.int32(N)))

shifted(cp.zeros(N, cp.float32), cp.empty(N, cp.float32))

cp.zeros(N, cp.float32)
total = cp.empty(N, cp.float32)
total += 1
total.get()  #~ uninitialized
