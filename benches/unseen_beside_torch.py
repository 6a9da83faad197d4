#!/usr/bin/env python3
"""Times seeded kernels and whole models beside the better of eager PyTorch and torch.compile, on one NVIDIA GPU.

It checks every output, and lists the worst first. docs/performance.md has the method.
"""

import argparse
import importlib
import os
import re
import shlex
from pathlib import Path

from unseen import report
from unseen.case import Case, generate
from unseen.measure import Settings, measure
from unseen.models import MODELS
from unseen.ours import Variant

FAMILY_MODULES = "maps", "reductions", "images", "indexing", "gemms"


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--seed", default="1", help="any word; it decides the kernels")
    option("--only", default="", help="a pattern for the names of the cases, such as 'sort|models.bert'")
    option("--list", action="store_true", help="print the cases, and time nothing")
    option("--sizes", default="fixed", help="how wavefuse compiles: fixed, free or fixed,free")
    option("--flags", action="append", default=[], help="also time with these options: --flags='--provider wavefuse'")
    option("--mode", default="default", help="torch.compile's, or `none` to time eager PyTorch alone")
    option("--profile", action="store_true", help="list the kernels of each case")
    option("--duration", type=int, default=50, help="the milliseconds for which each side is timed")
    option("--scale", type=float, default=1, help="shrink the kernels by this factor, to try the script on a CPU")
    option("--processes", type=int, default=os.cpu_count(), help="how many compile at once")
    option("--batch", type=Path, default="target/release/examples/batch", help="the program of unseen/batch.rs")
    return parser


def cases(options: argparse.Namespace) -> list[Case]:
    for module in FAMILY_MODULES:
        importlib.import_module(f"unseen.{module}")
    every: list[Case] = [*MODELS.values(), *generate(options.seed, options.scale)]
    return [case for case in every if re.search(options.only, case.name)]


def variants(options: argparse.Namespace) -> list[Variant]:
    by_sizes = [Variant(f"{it} sizes", options.batch, it == "free") for it in options.sizes.split(",")]
    is_free = by_sizes[0].has_free_sizes
    return by_sizes + [Variant(flags, options.batch, is_free, tuple(shlex.split(flags))) for flags in options.flags]


def main() -> None:
    options = parser().parse_args()
    if not (chosen := cases(options)):
        raise SystemExit(f"no case's name has {options.only}; --list shows them")
    if options.list:
        print("\n".join(f"{case.name}  {case}" for case in chosen))
        return
    # Each process compiles by itself, as there are as many as cores.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    settings = Settings(options.processes, options.duration, None if options.mode == "none" else options.mode)
    rows, hardware = measure([(case, variants(options)) for case in chosen], settings)
    print(hardware, *report.lines(rows, [variant.label for variant in variants(options)], options.profile), sep="\n")
    if any(row.failures for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
