"""The main loops of the GEMM kernels that Tensile generates for AMD's libraries, in the emulator's issue cycles."""

import ctypes
import math
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sides import Emulator

# The multiply-adds of f16 that a SIMD's matrix unit does in a cycle.
MATRIX_RATES = {"gfx90a": 128, "gfx942": 256, "gfx1100": 128, "gfx1151": 128, "gfx1201": 256}
# Each library's kernels for products of f16 with sums in f32, neither operand transposed.
FILES = {
    "hipBLASLt": "hipblaslt/library/TensileLibrary_HH_HH_*_Type_HH_HPA_Contraction_l_Ailk_Bljk_Cijk_Dijk_{chip}.co",
    "rocBLAS": "rocblas/*/library/TensileLibrary_Type_HH_HPA_Contraction_l_Ailk_Bljk_Cijk_Dijk_{chip}.co",
}
# For each chip, the libraries that it is held against, and the chip that their kernels were built for. Debian builds
# none for gfx942, whose predecessor has the same instructions at half the matrix rate. For gfx1151 hipBLASLt has only
# small tiles, but rocBLAS has large ones for a chip of its family.
PEERS = {
    "gfx90a": [("hipBLASLt", "gfx90a")],
    "gfx942": [("hipBLASLt", "gfx90a")],
    "gfx1151": [("hipBLASLt", "gfx1151"), ("rocBLAS", "gfx1100")],
    "gfx1201": [("hipBLASLt", "gfx1201")],
}
# The descriptor of a kernel, whose name has the sides of its macro tile and its step.
DESCRIPTOR = re.compile(rb"(Cijk_\w+?_MT(\d+)x(\d+)x(\d+)_\w+)\.kd")
ZSTD_MAGIC, ELF_MAGIC = b"\x28\xb5\x2f\xfd", b"\x7fELF"


class IssueCycles(ctypes.Structure):
    _fields_ = [(unit, ctypes.c_uint64) for unit in ("scalar", "vector", "matrix", "memory", "shared")]


@dataclass(frozen=True)
class MainLoop:
    tile: str
    # The issue cycles of all units, for each cycle that the multiply-adds need of the matrix unit.
    cycles: float


def code_object(file: Path) -> bytes:
    """The file is one, or a compressed bundle of clang's that holds one."""
    packed = file.read_bytes()
    if packed.startswith(ELF_MAGIC):
        return packed
    frame = packed[packed.index(ZSTD_MAGIC) :]
    bundle = subprocess.run(["zstd", "--decompress"], input=frame, capture_output=True, check=True).stdout
    return bundle[bundle.index(ELF_MAGIC) :]


def best_main_loop(
    emulator: Emulator, folder: Path, peer: tuple[str, str], chip: str, tile: tuple[int, int]
) -> MainLoop:
    """The one with the fewest cycles among the kernels that have this tile, or else the nearest, with any step."""
    library, built_for = peer
    objects = [code_object(file) for file in sorted(folder.glob(FILES[library].format(chip=built_for)))]
    kernels = [{name.decode(): tuple(map(int, sides)) for name, *sides in DESCRIPTOR.findall(code)} for code in objects]
    if not any(kernels):
        raise SystemExit(f"{folder} has no kernels of {library} for {built_for}")

    def unlikeness(sides: tuple[int, ...]) -> float:
        return sum(abs(math.log(theirs / ours)) for theirs, ours in zip(sorted(sides[:2]), sorted(tile), strict=True))

    least = min(unlikeness(sides) for in_file in kernels for sides in in_file.values())
    emulator.library.wavefuse_emulator_main_loop.restype = IssueCycles
    loops = []
    for code, in_file in zip(objects, kernels, strict=True):
        names = [name for name, sides in in_file.items() if unlikeness(sides) == least]
        for name, function in zip(names, emulator.functions(built_for, code, names), strict=True):
            trip = emulator.library.wavefuse_emulator_main_loop(function)
            # A loop that loads nothing from global memory only finishes the last terms.
            if trip.memory:
                matrix = trip.matrix * MATRIX_RATES[built_for] / MATRIX_RATES[chip]
                others = trip.scalar + trip.vector + trip.memory + trip.shared
                loops.append(MainLoop("x".join(map(str, in_file[name])), (matrix + others) / matrix))
    return min(loops, key=lambda loop: loop.cycles)
