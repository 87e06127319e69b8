"""`cupy.random` without a GPU. cuRAND's kernels have no PTX, but its generators for the host give the same numbers."""

import ctypes
import functools
import importlib
from types import ModuleType
from typing import Any

from .. import _hooks

_ELEMENT_SIZES = {
    "generate": 4,
    "generateLongLong": 8,
    "generateUniform": 4,
    "generateUniformDouble": 8,
    "generateNormal": 4,
    "generateNormalDouble": 8,
    "generateLogNormal": 4,
    "generateLogNormalDouble": 8,
    "generatePoisson": 4,
}
"""Each of these takes a generator, an address and a count."""


def generate_on_host(curand: ModuleType, runtime: ModuleType) -> None:
    def create(kind: int) -> int:
        path = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("curand").abs_path
        generator = ctypes.c_void_p()
        status = ctypes.CDLL(path).curandCreateGeneratorHost(ctypes.byref(generator), kind)
        if generator.value is None:
            raise curand.CURANDError(status)
        return generator.value

    def generate(element_size: int, original: Any, generator: int, address: int, count: int, *parameters: Any) -> None:
        numbers = ctypes.create_string_buffer(count * element_size)
        original(generator, ctypes.addressof(numbers), count, *parameters)
        stream = importlib.import_module("cupy.cuda").get_current_stream()
        runtime.memcpyAsync(address, ctypes.addressof(numbers), len(numbers), runtime.memcpyHostToDevice, stream.ptr)

    for name, element_size in _ELEMENT_SIZES.items():
        _hooks.wrap(curand, name)(functools.partial(generate, element_size))
    vars(curand)["createGenerator"] = create
