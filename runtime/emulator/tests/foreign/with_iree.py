"""Compile a softmax and a matrix product with IREE. Usage: with_iree.py FOLDER CHIP..."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from launch import COLUMNS, ROWS, K, Launch, M, N

TABLE = f"tensor<{ROWS}x{COLUMNS}xf32>"
LEFT, RIGHT, PRODUCT = f"tensor<{M}x{K}xf16>", f"tensor<{K}x{N}xf16>", f"tensor<{M}x{N}xf32>"

PROGRAMS = {
    "softmax": f"""
        func.func @softmax(%rows: {TABLE}) -> {TABLE} {{
          %empty = tensor.empty() : {TABLE}
          %result = linalg.softmax dimension(1) ins(%rows : {TABLE}) outs(%empty : {TABLE}) -> {TABLE}
          return %result : {TABLE}
        }}""",
    "matmul": f"""
        func.func @matmul(%left: {LEFT}, %right: {RIGHT}) -> {PRODUCT} {{
          %zeros = arith.constant dense<0.0> : {PRODUCT}
          %result = linalg.matmul ins(%left, %right : {LEFT}, {RIGHT}) outs(%zeros : {PRODUCT}) -> {PRODUCT}
          return %result : {PRODUCT}
        }}""",
}

# An exported kernel, once its workgroup counts are constants named after their values.
EXPORT = re.compile(
    r"hal\.executable\.export public @(\w+).*?hal\.return ([^:]*):.*?workgroup_size = \[([^\]]*)\]",
    re.DOTALL,
)


def numbers(text: str) -> tuple[int, ...]:
    """Find the number in each item of a list."""
    return tuple(int(re.findall(r"\d+", item)[0]) for item in text.split(","))


def compile_program(program: str, chip: str) -> Launch:
    """Compile a program that must become exactly one kernel."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            str(Path(sys.executable).with_name("iree-compile")),
            "-",
            "--iree-hal-target-device=hip",
            f"--iree-rocm-target={chip}",
            f"--iree-hal-dump-executable-binaries-to={folder}",
            f"--dump-compilation-phases-to={folder}",
            f"-o={folder}/module.vmfb",
        ]
        subprocess.run(command, input=program, text=True, check=True)
        [code] = Path(folder).glob("*.hsaco")
        [phase] = Path(folder).glob("*executable-targets.mlir")
        [(name, grid, workgroup)] = EXPORT.findall(phase.read_text())
        return Launch(code.read_bytes(), name, numbers(grid), numbers(workgroup), 0)


if __name__ == "__main__":
    for target in sys.argv[2:]:
        for stem, text in PROGRAMS.items():
            compile_program(text, target).save(Path(sys.argv[1]), f"iree_{stem}_{target}")
