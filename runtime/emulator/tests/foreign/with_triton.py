"""Compile a softmax and a matrix product with Triton. Usage: with_triton.py FOLDER CHIP..."""

# Triton ships no types, and only the environments of `run` have it.
# mypy: disable-error-code="import-untyped, import-not-found"

import sys
from pathlib import Path

import triton
import triton.language as tl
from launch import ROWS, Launch, M, N
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TILE = 32


def softmax(source: tl.tensor, target: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> None:
    """Normalise one row of at most `width` columns."""
    column = tl.arange(0, width)
    offsets = tl.program_id(0) * columns + column
    row = tl.load(source + offsets, mask=column < columns, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, weights / tl.sum(weights, axis=0), mask=column < columns)


def matmul(
    left: tl.tensor,
    right: tl.tensor,
    product: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """Compute one tile of the product of two row-major matrices."""
    down, across = tl.arange(0, tile)[:, None], tl.arange(0, tile)[None, :]
    row, column = tl.program_id(0) * tile + down, tl.program_id(1) * tile + across
    sums = tl.zeros((tile, tile), dtype=tl.float32)
    for start in range(0, depth, tile):
        left_tile = tl.load(left + row * depth + start + across)
        right_tile = tl.load(right + (start + down) * columns + column)
        sums = tl.dot(left_tile, right_tile, sums)
    tl.store(product + row * columns + column, sums)


def generate(folder: Path, chip: str) -> None:
    """Write both kernels for one chip."""
    lanes = 64 if chip.startswith("gfx9") else 32
    kernels = [
        (softmax, ["*fp32", "*fp32", "i32"], {"width": 256}, (ROWS, 1, 1)),
        (matmul, ["*fp16", "*fp16", "*fp32", "i32", "i32"], {"tile": TILE}, (M // TILE, N // TILE, 1)),
    ]
    for function, types, constants, grid in kernels:
        traced = triton.jit(function)
        signature = dict(zip(traced.arg_names, [*types, "constexpr"], strict=True))
        source = ASTSource(traced, signature, constants)
        kernel = triton.compile(source, target=GPUTarget("hip", chip, lanes))
        workgroup = (kernel.metadata.num_warps * lanes, 1, 1)
        launch = Launch(kernel.asm["hsaco"], kernel.metadata.name, grid, workgroup, kernel.metadata.shared)
        launch.save(folder, f"triton_{traced.__name__}_{chip}")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        generate(Path(sys.argv[1]), name)
