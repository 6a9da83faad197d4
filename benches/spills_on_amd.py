#!/usr/bin/env python3
"""Compiles the kernels and models of unseen_beside_torch.py for a chip of each AMD family, and fails if one spills.

Each is compiled with fixed and with free sizes. It needs PyTorch, but no GPU.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from unseen_beside_torch import cases

CHIPS = "gfx942,gfx90c,gfx1032,gfx1151,gfx1201"


def spills(options: argparse.Namespace, model: Path, sizes: Sequence[str]) -> Iterator[str]:
    command = [options.wavefuse, "inspect", str(model), *sizes, "--target", options.chips, "--no-cache", "--json"]
    inspection = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for code in inspection["targets"]:
        for kernel in code["kernels"]:
            if kernel["scratch_bytes"]:
                yield f"{kernel['name']} spills {kernel['scratch_bytes']} bytes on {code['isa']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="1", help="any word; it decides the kernels")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases, such as 'sort|models.bert'")
    parser.add_argument("--chips", default=CHIPS, help="the targets, with commas between")
    parser.add_argument("--wavefuse", default="wavefuse", help="the command")
    parser.set_defaults(scale=1)
    options, count = parser.parse_args(), 0
    if not (chosen := cases(options)):
        raise SystemExit(f"no case's name has {options.only}")
    for case in chosen:
        with tempfile.TemporaryDirectory() as folder:
            model = case.save(Path(folder))
            fixed = [f"--dim={symbol}={size}" for symbol, size in case.sizes.items()]
            for kind, sizes in ("fixed", fixed), ("free", []):
                for spill in spills(options, model, sizes):
                    print(f"{case.name} with {kind} sizes: {spill}", flush=True)
                    count += 1
    print(f"{len(chosen)} cases on {options.chips}: {count} kernels spill")
    if count:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
