#!/usr/bin/env python3
"""Times wavefuse beside torch.compile on one NVIDIA GPU, and checks both against f64 PyTorch and each other.

Both sides are timed the same way: inputs resident, the L2 cache flushed before each run, device events
around the work, and the median of many runs. The floor is the time to move each input and output once
at the bandwidth of a large copy, measured in the same run.
"""

import argparse
import json
import math
import multiprocessing
import os
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import chart
import torch
from safetensors.torch import load_file, save_file
from timing import (
    FailedError,
    copy_bytes_per_us,
    errors,
    listed,
    median_us,
    take_turns_to_autotune,
)
from torch import Tensor
from workloads import KERNELS, OTHERS, WORKLOADS, model_arguments

# For each rounding: the norm of the error over the norm of the result. One rounding to bf16 gives about 0.002.
# For positions it is the share that differ, as near ties may go either way.
TOLERANCES = {torch.bfloat16: 3e-3, torch.float16: 4e-4, torch.float32: 5e-6, torch.int64: 5e-5}
DURATION_MS = 200


@dataclass(frozen=True)
class Row:
    ours_us: float
    theirs_us: float | None
    floor_us: float | None
    error: float

    def cells(self) -> list[str]:
        peer = [f"{self.theirs_us:.1f}", f"{self.theirs_us / self.ours_us:.2f}"] if self.theirs_us else ["", ""]
        floor = [f"{self.floor_us:.1f}", f"{self.floor_us / self.ours_us:.0%}"] if self.floor_us else ["", ""]
        return [f"{self.ours_us:.1f}", *peer, *floor, f"{self.error:.1e}"]


def check(what: str, found: Sequence[Tensor], wanted: Sequence[Tensor], roundings: int) -> float:
    """The largest relative error among the outputs."""
    found_errors = list(errors(found, wanted))
    for output, error in zip(found, found_errors, strict=True):
        if not error <= roundings * TOLERANCES[output.dtype]:
            raise FailedError(f"{what}: relative error {error:.2e}")
    return max(found_errors)


def run_wavefuse(options: argparse.Namespace, name: str, inputs: dict[str, Tensor]) -> tuple[float, list[Tensor]]:
    """The median time and the outputs."""
    workload = WORKLOADS[name]
    model = [str(options.programs / f"{name}.wfp")] if options.programs else model_arguments(name)
    sizes = [] if options.symbolic else [f"--dim={symbol}={size}" for symbol, size in workload.sizes.items()]
    with tempfile.TemporaryDirectory() as folder:
        given, results, report = (Path(folder, f) for f in ("in.safetensors", "out.safetensors", "report.json"))
        save_file(inputs, given)
        files = ["--inputs", str(given), "--outputs", str(results), "--report", str(report)]
        command = [options.wavefuse, "bench", *model, "--device", "cuda", *sizes, *files, *shlex.split(options.flags)]
        if subprocess.run(command, check=False, stdout=subprocess.DEVNULL).returncode:
            raise FailedError("wavefuse failed")
        outputs = load_file(results, device="cuda")
        return json.loads(report.read_text())["time_us"], [outputs[key] for key in workload.outputs]


def compile_peer(name: str) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    torch.compiler.reset()
    compiled: Callable[..., Tensor | tuple[Tensor, ...]]
    compiled = torch.compile(WORKLOADS[name].function, mode="max-autotune-no-cudagraphs", dynamic=False)
    return compiled


def fill_peer_cache(name: str) -> None:
    compile_peer(name)(*WORKLOADS[name].tensors().values())
    torch.cuda.synchronize()


def measure(options: argparse.Namespace, name: str, bytes_per_us: float) -> Row:
    workload = WORKLOADS[name]
    named = workload.tensors()
    inputs = list(named.values())
    exact = listed(workload.function(*(x.double() if x.is_floating_point() else x for x in inputs)))

    ours_us, ours = run_wavefuse(options, name, named)
    error = check("wavefuse against f64", ours, exact, workload.roundings)
    floor_us = sum(tensor.nbytes for tensor in inputs + ours) / bytes_per_us if workload.is_memory_bound else None
    if options.quick:
        return Row(ours_us, None, floor_us, error)

    compiled = compile_peer(name)
    theirs = listed(compiled(*inputs))
    check("torch.compile against f64", theirs, exact, workload.roundings)
    check("wavefuse against torch.compile", ours, theirs, math.ceil(1.5 * workload.roundings))
    return Row(ours_us, median_us(lambda: compiled(*inputs), DURATION_MS), floor_us, error)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}; by default the first twelve")
    parser.add_argument("--others", action="store_true", help="add the workloads of others.wf")
    parser.add_argument("--quick", action="store_true", help="leave torch.compile out")
    parser.add_argument("--symbolic", action="store_true", help="compile wavefuse's side for any size")
    parser.add_argument("--wavefuse", default="wavefuse", help="the command to time")
    parser.add_argument("--flags", default="", help="more of its options, such as --flags='--rules none'")
    parser.add_argument("--programs", type=Path, help="a folder with a NAME.wfp to run in place of each graph")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    parser.add_argument("--jobs", type=int, default=1, help="compile so many peers at once")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.quick and options.chart:
        parser.error("the chart needs torch.compile's times, which --quick leaves out")
    options.names = list(dict.fromkeys([*(options.names or KERNELS), *(OTHERS if options.others else [])]))
    return options


def main() -> None:
    options = parse_options()
    if options.jobs > 1 and not options.quick:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(options.jobs, context, take_turns_to_autotune, (context.RLock(),)) as pool:
            list(pool.map(fill_peer_cache, options.names))

    bytes_per_us, gpu = copy_bytes_per_us(), torch.cuda.get_device_name()
    print(f"{gpu}, PyTorch {torch.__version__}, copy {bytes_per_us / 1e6:.2f} TB/s\n")
    print("| Workload | wavefuse (µs) | torch.compile (µs) | Speed-up | Floor (µs) | Share of floor | Error |")
    print("|---|---|---|---|---|---|---|")
    speed_ups, failures = {}, []
    for name in options.names:
        try:
            row = measure(options, name, bytes_per_us)
        except FailedError as error:
            failures.append(f"{name}: {error}")
            continue
        print(f"| `{name}` | {' | '.join(row.cells())} |", flush=True)
        if row.theirs_us:
            speed_ups[name] = row.theirs_us / row.ours_us
    if failures:
        raise SystemExit("\n".join(failures))

    for group, title in (KERNELS, "the twelve kernels"), (OTHERS, "the others"):
        if set(group) <= set(speed_ups):
            print(f"\nGeometric mean of {title}: {statistics.geometric_mean(speed_ups[name] for name in group):.2f}")
    if options.chart:
        options.chart.write_text(chart.bars(f"Speed-up over torch.compile, {gpu}", speed_ups), encoding="utf-8")


if __name__ == "__main__":
    main()
