"""Times the load of large PTX modules, and the first launch from each, at a quarter of a size and at the whole.

Usage: python benches/large_modules.py WARPGRIND [MEGABYTES] [OPTION...]
"""

import ctypes
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
STEP = "\tld.global.u32 %r{0}, [%rd1+{1}];\n\tmad.lo.s32 %r{2}, %r{0}, 3, {0};\n\tst.global.u32 [%rd1+{1}], %r{2};\n"


def kernel(name: str, steps: int) -> Iterator[str]:
    yield f".visible .entry {name}(.param .u64 out)\n{{\n\t.reg .b32 %r<{2 * steps}>;\n\t.reg .b64 %rd<2>;\n"
    yield "\tld.param.u64 %rd0, [out];\n\tcvta.to.global.u64 %rd1, %rd0;\n"
    yield from (STEP.format(2 * step, 4 * (step % 64), 2 * step + 1) for step in range(steps))
    yield "\tret;\n}\n"


def small_kernels(size: int) -> Iterator[str]:
    for index in range(size // 1080):
        yield from kernel(f"small{index}", 9)
    yield from kernel("first", 1)


def huge_kernel(size: int) -> Iterator[str]:
    return kernel("first", size // 122)


def huge_initializer(size: int) -> Iterator[str]:
    row = "".join(f"{value}, " for value in range(256)) + "\n"
    yield ".global .u8 table[] = {\n" + row * (size // len(row)) + "0};\n"
    yield from kernel("first", 1)


def many_variables(size: int) -> Iterator[str]:
    yield from (f".global .align 4 .u32 variable{index:08} = {index % 10};\n" for index in range(size // 44))
    yield from kernel("first", 1)


SHAPES: list[Callable[[int], Iterator[str]]] = [small_kernels, huge_kernel, huge_initializer, many_variables]


def measure(path: str) -> None:
    """Prints the processor's seconds and the peak of memory after the load, and after the launch."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, function, out = (ctypes.c_void_p() for _ in range(4))

    def call(name: str, *arguments: object) -> None:
        if error := getattr(driver, name)(*arguments):
            sys.exit(f"{name} failed with {error}")

    def show(since: float) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{time.process_time() - since:7.2f} s {peak:6} MiB", end="   ")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(out), ctypes.c_size_t(256))
    call("cuMemsetD8_v2", out, 0, ctypes.c_size_t(256))
    start = time.process_time()
    call("cuModuleLoad", ctypes.byref(module), path.encode())
    show(start)
    start = time.process_time()
    call("cuModuleGetFunction", ctypes.byref(function), module, b"first")
    call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(ctypes.pointer(out)), None)
    call("cuCtxSynchronize")
    show(start)


def main(warpgrind: str, megabytes: str = "100", *options: str) -> None:
    print(f"{'':26}{'load':>20}   {'first launch':>20}")
    for shape in SHAPES:
        for size in (int(megabytes) * 250_000, int(megabytes) * 1_000_000):
            with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
                file.write(HEADER)
                file.writelines(shape(size))
                file.flush()
                command = [warpgrind, *options, sys.executable, __file__, "--measure", file.name]
                run = subprocess.run(command, capture_output=True, text=True)
                print(f"{shape.__name__:18}{file.tell() / 1e6:5.0f} MB{run.stdout}", flush=True)
                if run.returncode:
                    sys.exit(run.stderr)


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(sys.argv[2])
    else:
        main(*sys.argv[1:])
