"""Graphs that CuPy and cuda.core capture."""

import cupy
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

values = cupy.arange(8, dtype="i")
stream = cupy.cuda.Stream(non_blocking=True)
cupy.cuda.Device().synchronize()
with stream:
    stream.begin_capture()
    values += values * 2
    graph = stream.end_capture()
    graph.launch()
    graph.launch()
    assert values.get().tolist() == [9 * number for number in range(8)]

device = Device()
device.set_current()
source = 'extern "C" __global__ void increment(int *data) { data[threadIdx.x]++; }'
program = Program(source, code_type="c++", options=ProgramOptions(arch=f"sm_{device.arch}"))
increment = program.compile("cubin").get_kernel("increment")

builder = device.create_graph_builder().begin_building()
branches = builder.split(2)
for half, branch in enumerate(branches):
    launch(branch, LaunchConfig(grid=1, block=4), increment, values[4 * half :].data.ptr)
builder = type(builder).join(*branches)
executable = builder.end_building().complete()
queue = device.create_stream()
executable.upload(queue)
executable.launch(queue)
queue.sync()
assert values.get().tolist() == [9 * number + 1 for number in range(8)]
