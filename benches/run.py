"""Measures warpgrind on the programs in benches/workloads, and prints tables in Markdown.

It needs nvcc on PATH. For the attention workload, the Python that runs it needs PyTorch and Triton.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "workloads"
ALL_CHECKS = "memory,uninit,race"
GPU_PASSES = 6


@dataclass(frozen=True)
class Workload:
    source: str
    name: str
    gpu_scale: int
    flags: str = "-lineinfo"


WORKLOADS = {
    "attention": Workload("attention.py", "attention", 1024),
    "convolution": Workload("shapes.cu", "convolution", 64),
    "search": Workload("shapes.cu", "search", 64),
    "hashing": Workload("shapes.cu", "hashing", 64),
    "tensor": Workload("shapes.cu", "tensor", 512),
    "debug": Workload("shapes.cu", "convolution", 16, "-G"),
}


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mebibytes: float
    printed: list[float]


@dataclass(frozen=True)
class Bench:
    warpgrind: str
    engine: str
    folder: Path
    repeats: int
    chosen: list[str]

    def program(self, workload: Workload) -> list[str]:
        source = SOURCES / workload.source
        if source.suffix == ".py":
            return [sys.executable, str(source), workload.name]
        binary = self.folder / (source.stem + workload.flags)
        newest = max(path.stat().st_mtime for path in [source, SOURCES / "timing.h"])
        if not binary.exists() or binary.stat().st_mtime < newest:
            flags = ["-std=c++17", "-O2", "-arch=sm_90", workload.flags]
            subprocess.run(["nvcc", *flags, source, "-o", binary], check=True)
        return [str(binary), workload.name]

    def run(self, workload: Workload, checks: str | None, scale: int, passes: int = 1, cores: int = 0) -> Sample:
        """The best of the repeats. It runs natively with no `checks`, and on all cores with no `cores`."""
        tool = [self.warpgrind, "--engine", self.engine, "--check", checks] if checks else []
        pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
        command = [*pinned, *tool, *self.program(workload), str(scale), str(passes)]
        samples = [sample(command) for _ in range(self.repeats)]
        printed = [min(column) for column in zip(*(own.printed for own in samples), strict=True)]
        return Sample(min(own.seconds for own in samples), min(own.peak_mebibytes for own in samples), printed)


def sample(command: list[str]) -> Sample:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Sample(seconds, usage.ru_maxrss / 1024, [float(word) for word in output.read().split()])


def row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*titles: str) -> None:
    row(titles)
    row(["---", *["---:"] * (len(titles) - 1)])


def slowdowns(bench: Bench) -> None:
    """Each set of checks against the native run, or on the CPU engine against a plain loop."""
    on_gpu = bench.engine == "gpu"
    lists = ["memory", "memory,uninit", ALL_CHECKS] if on_gpu else ["none", ALL_CHECKS]
    heading("Workload", "Base, ms", *lists)
    table = []
    for title in bench.chosen:
        workload = WORKLOADS[title]
        size = (workload.gpu_scale, GPU_PASSES) if on_gpu else (1, 1)
        times = [bench.run(workload, checks, *size).printed for checks in lists]
        base = bench.run(workload, None, *size).printed[0] if on_gpu else min(host for _, host in times)
        table.append([device / base for device, _ in times])
        row([title, f"{base:.3f}", *(f"{ratio:.2f}x" for ratio in table[-1])])
    row(["Geometric mean", "", *(f"{statistics.geometric_mean(column):.2f}x" for column in zip(*table, strict=True))])


def cores(bench: Bench) -> None:
    """How much faster the CPU engine is on all cores than on one, with all checks."""
    heading("Workload", "One core, ms", f"Faster on {len(os.sched_getaffinity(0))}")
    for title in bench.chosen:
        one, many = (bench.run(WORKLOADS[title], ALL_CHECKS, 16, cores=count).printed[0] for count in (1, 0))
        row([title, f"{one:.0f}", f"{one / many:.1f}x"])


def growth(bench: Bench) -> None:
    """What ten times the problem takes, with all checks."""
    heading("Workload", "Time", "Peak memory")
    for title in bench.chosen:
        small, large = (bench.run(WORKLOADS[title], ALL_CHECKS, scale) for scale in (4, 40))
        ratios = [large.printed[0] / small.printed[0], large.peak_mebibytes / small.peak_mebibytes]
        row([title, *(f"{ratio:.1f}x" for ratio in ratios)])


def start(bench: Bench) -> None:
    """The whole run of a trivial program on the CPU engine, or of a sort by CUB on a GPU with warm caches."""
    if bench.engine == "gpu":
        checked = plain = Workload("library.cu", "sorting", 1)
    else:
        checked, plain = (Workload("shapes.cu", name, 1) for name in ("trivial", "nothing"))
    bench.run(checked, ALL_CHECKS, 1)
    native, under = bench.run(plain, None, 1).seconds, bench.run(checked, ALL_CHECKS, 1).seconds
    heading("Without warpgrind, ms", "Added, ms")
    row([f"{1000 * native:.0f}", f"{1000 * (under - native):.0f}"])


def main() -> None:
    tables: dict[str, Callable[[Bench], None]] = {own.__name__: own for own in (slowdowns, cores, growth, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warpgrind")
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--engine", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--build-dir", type=Path, default=SOURCES.parents[1] / "target" / "benches")
    options = parser.parse_args()
    options.build_dir.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.warpgrind, options.engine, options.build_dir, options.repeats, options.only)
    for name in options.tables:
        tables[name](bench)
        print()


if __name__ == "__main__":
    main()
