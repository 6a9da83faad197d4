"""Holds the profiles of wavefuse's AMD kernels against Triton's, and its GEMM against AMD's own, on the emulator.

It fails if ours has fewer waves on a SIMD than Triton's best kernel, more issue cycles, or a shorter distance from a
global load to its wait; if our GEMM takes over 15% more cycles than AMD's main loop; if a kernel of ours spills,
or leaves a small chip fewer than two waves on a SIMD; or if what any kernel wrote differs from NumPy's result in f64.
"""

import argparse
import math
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensile
from cases import WORKLOADS, Workload
from safetensors.numpy import save_file
from sides import CHIPS, Array, Emulator, Run

TRITON_CHIPS, SMALL_CHIPS = ("gfx942", "gfx1151", "gfx1201"), ("gfx90c", "gfx1032")
# With one wave, nothing runs on a SIMD while that waits.
MIN_WAVES = 2
MAX_RATIO_TO_AMD = 1.15
# Kernels whose issue cycles are this close are told apart by the latency that they hide.
CLOSE_CYCLES = 1.05
# The norm of the error over the norm of the result.
TOLERANCES = {"bfloat16": 1e-2, "float16": 1e-3}
# Workgroups at an edge write less than the others, so a sample may fall this far short of its share of an output.
MIN_WRITTEN_SHARE = 0.5


@dataclass(frozen=True)
class Row:
    workload: str
    chip: str
    ours: Run
    triton: Sequence[Run]


def best(runs: Sequence[Run]) -> Run:
    """Of the kernels that do not spill and have about the fewest issue cycles, the one that hides the most latency."""
    runs = [run for run in runs if not run.spills] or runs
    fewest = min(run.cycles for run in runs)
    return max((run for run in runs if run.cycles <= CLOSE_CYCLES * fewest), key=lambda run: run.waves * run.distance)


def check_outputs(workload: Workload, inputs: Mapping[str, Array], rows: Sequence[Row]) -> None:
    """Only the items that some run wrote to are computed."""
    runs = [(row, run) for row in rows for run in (row.ours, *row.triton)]
    [shape] = set(workload.outputs.values())
    item_size = math.prod(shape[1:])
    items = np.unique(np.concatenate([written.places // item_size for _, run in runs for written in run.outputs]))
    needed = [array if name in workload.shared_inputs else array[items] for name, array in inputs.items()]
    exact = workload.exact(*(array.astype(np.float64) for array in needed))
    for row, run in runs:
        whose = f"{row.workload} on {row.chip} ({run.label})"
        for written, whole in zip(run.outputs, exact, strict=True):
            if len(written.places) < math.prod(shape) * (MIN_WRITTEN_SHARE * run.share if run.share < 1 else 1):
                raise SystemExit(f"{whose} wrote only {len(written.places)} elements")
            item, within = np.divmod(written.places, item_size)
            right = whole.reshape(len(items), -1)[np.searchsorted(items, item), within]
            error = np.linalg.norm(written.values.astype(np.float64) - right) / np.linalg.norm(right)
            if not error <= TOLERANCES[written.values.dtype.name]:
                raise SystemExit(f"{whose} has the error {error:.1e}")


def measure(options: argparse.Namespace, emulator: Emulator, name: str) -> list[Row]:
    workload, random, rows = WORKLOADS[name], np.random.default_rng(0), []
    inputs: dict[str, Array] = {
        key: random.standard_normal(shape, np.float32).astype(workload.dtype) for key, shape in workload.inputs.items()
    }
    wanted = [*TRITON_CHIPS, *SMALL_CHIPS, *(tensile.PEERS if name == "gemm" and options.rocm else ())]
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "inputs.safetensors")
        save_file(inputs, given)
        sizes = [f"--dim={symbol}={size}" for symbol, size in workload.sizes.items()]
        command = [options.wavefuse, "run", str(workload.model), *sizes, f"--inputs={given}"]
        for chip in (chip for chip in options.chips if chip in wanted):
            ours = emulator.run_wavefuse(command, chip, list(workload.outputs))
            launches = workload.launches if chip in TRITON_CHIPS and not options.no_triton else []
            runs = (
                emulator.run_triton(launch, chip, [*inputs.values()], [*workload.outputs.values()])
                for launch in launches
            )
            rows.append(Row(name, chip, ours, [run for run in runs if run]))
            if options.verbose:
                print(f"{name} on {chip}", f"ours, {ours}", *rows[-1].triton, sep="\n  ", file=sys.stderr)
    if rows:
        check_outputs(workload, inputs, rows)
    return rows


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def beside_triton(rows: Sequence[Row]) -> Iterator[str]:
    """Prints the table, and gives the misses. So do the next two functions."""
    print_header(
        "Workload",
        "Chip",
        "Waves",
        "Triton's",
        "Issue cycles",
        "Over Triton's",
        "Distance",
        "Triton's",
        "Triton's best",
    )
    for row in rows:
        ours, theirs = row.ours, best(row.triton)
        cycles = f"{ours.cycles:,}", f"{ours.cycles / theirs.cycles:.3f}"
        waves = f"{ours.waves:g}", f"{theirs.waves:g}"
        print_row(f"`{row.workload}`", row.chip, *waves, *cycles, ours.distance, theirs.distance, theirs.label)
        is_worse = {
            "occupancy": ours.waves < theirs.waves,
            "issue cycles": ours.cycles > theirs.cycles,
            "prefetch distance": ours.distance < theirs.distance,
        }
        if worse := [figure for figure in is_worse if is_worse[figure]]:
            yield f"{row.workload} on {row.chip} is behind Triton's in {', '.join(worse)}"


def on_small_chips(rows: Sequence[Row]) -> Iterator[str]:
    print_header("Workload", "Chip", "Waves")
    for row in rows:
        waves = min(profile["occupancy"]["waves_per_simd"] for profile in row.ours.profiles)
        print_row(f"`{row.workload}`", row.chip, f"{waves:g}")
        if waves < MIN_WAVES:
            yield f"{row.workload} on {row.chip} has fewer than {MIN_WAVES} waves on a SIMD"


def beside_amd(emulator: Emulator, folder: Path, rows: Sequence[Row]) -> Iterator[str]:
    """Our whole launch counts, with what comes before and after the loop, against their loop alone."""
    print_header("Chip", "Tile", "Cycles for each of the matrix unit", "AMD's", "Ratio", "AMD's best")
    for row in rows:
        height, width = map(int, re.findall(r"\d+", row.ours.label)[:2])
        ours = row.ours.cycles * tensile.MATRIX_RATES[row.chip] / math.prod(WORKLOADS["gemm"].sizes.values())
        for peer in tensile.PEERS[row.chip]:
            theirs, whose = (
                tensile.best_main_loop(emulator, folder, peer, row.chip, (height, width)),
                " for ".join(peer),
            )
            figures = (f"{figure:.2f}" for figure in (ours, theirs.cycles, ours / theirs.cycles))
            print_row(row.chip, row.ours.label, *figures, f"{theirs.tile}, {whose}")
            if ours > MAX_RATIO_TO_AMD * theirs.cycles:
                yield f"gemm on {row.chip} is too far behind that of {whose}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--wavefuse", required=True, help="the command")
    parser.add_argument("--library", required=True, help="the emulator's shared library")
    parser.add_argument("--rocm", type=Path, help="the folder of AMD's libraries; without it they are left out")
    parser.add_argument("--chips", nargs="+", choices=CHIPS, default=CHIPS, help="only these")
    parser.add_argument("--no-triton", action="store_true", help="leave Triton's kernels out")
    parser.add_argument("--verbose", action="store_true", help="show the profile of each kernel that is tried")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    emulator = Emulator(options.library)
    rows = [row for name in options.names or WORKLOADS for row in measure(options, emulator, name)]
    misses = [f"{row.workload} on {row.chip} spills" for row in rows if row.ours.spills]
    if compared := [row for row in rows if row.triton]:
        misses += beside_triton(compared)
    if small := [row for row in rows if row.chip in SMALL_CHIPS]:
        misses += on_small_chips(small)
    gemms = [row for row in rows if row.workload == "gemm" and row.chip in tensile.PEERS]
    if gemms and options.rocm:
        misses += beside_amd(emulator, options.rocm, gemms)
    if misses:
        raise SystemExit("\n".join(["", *misses]))


if __name__ == "__main__":
    main()
