"""Runs a Triton kernel or a wavefuse graph on the emulator, and gives what it executed and its outputs."""

import ctypes
import json
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import triton
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

Array = NDArray[Any]
TO_DEVICE, TO_HOST = 1, 2
POINTER_TYPES = {"bfloat16": "*bf16", "float16": "*fp16", "float32": "*fp32"}


@dataclass(frozen=True)
class Run:
    instructions: int
    matrix_instructions: int
    global_bytes: int
    outputs: list[Array]


class Totals(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("instructions", "matrix_instructions", "global_bytes")]


@dataclass(frozen=True)
class Launch:
    """A Triton function with its constants, compiler options and grid. Its other parameters are pointers."""

    function: Callable[..., None]
    constants: Mapping[str, int]
    options: Mapping[str, int]
    grid: tuple[int, int]


class Emulator:
    """A chip behind the emulator's shared library, which must have been told of it as it was loaded."""

    def __init__(self, library: ctypes.CDLL, ordinal: int, chip: str) -> None:
        self.library, self.ordinal, self.chip = library, ordinal, chip
        library.wavefuse_emulator_totals.restype = Totals

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} gave the error {status}")

    def totals(self) -> list[int]:
        totals = self.library.wavefuse_emulator_totals(self.ordinal)
        return [totals.instructions, totals.matrix_instructions, totals.global_bytes]

    def run(self, launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array]) -> Run:
        """`outputs` gives their types and shapes."""
        arrays = [*inputs, *(np.full_like(output, np.nan) for output in outputs)]
        lanes, traced = 64 if self.chip.startswith("gfx9") else 32, triton.jit(launch.function)
        types = [POINTER_TYPES[array.dtype.name] for array in arrays] + ["constexpr"] * len(launch.constants)
        # What Triton's launcher tells its compiler of aligned tensors below 2 GiB.
        known = {(number,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for number in range(len(arrays))}
        source = ASTSource(traced, dict(zip(traced.arg_names, types, strict=True)), dict(launch.constants), known)
        kernel = triton.compile(source, GPUTarget("hip", self.chip, lanes), dict(launch.options))

        self.call("hipSetDevice", self.ordinal)
        module, function, *pointers = (ctypes.c_void_p() for _ in range(2 + len(arrays)))
        self.call("hipModuleLoadData", ctypes.byref(module), kernel.asm["hsaco"])
        self.call("hipModuleGetFunction", ctypes.byref(function), module, kernel.metadata.name.encode())
        for pointer, array in zip(pointers, arrays, strict=True):
            self.call("hipMalloc", ctypes.byref(pointer), ctypes.c_size_t(array.nbytes))
            self.call("hipMemcpyAsync", pointer, array.ctypes, ctypes.c_size_t(array.nbytes), TO_DEVICE, None)

        # Triton appends two pointers, which these kernels do not use.
        words = (ctypes.c_void_p * (len(pointers) + 2))(*pointers)
        size = ctypes.c_size_t(ctypes.sizeof(words))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(words), 2, ctypes.addressof(size), 3)
        geometry = (*launch.grid, 1, kernel.metadata.num_warps * lanes, 1, 1, kernel.metadata.shared)
        before = self.totals()
        self.call("hipModuleLaunchKernel", function, *geometry, None, None, extra)
        for pointer, array in list(zip(pointers, arrays, strict=True))[len(inputs) :]:
            self.call("hipMemcpyAsync", array.ctypes, pointer, ctypes.c_size_t(array.nbytes), TO_HOST, None)
        self.call("hipStreamSynchronize", None)
        instructions, matrix, traffic = (after - start for after, start in zip(self.totals(), before, strict=True))
        return Run(instructions, matrix, traffic, arrays[len(inputs) :])


def run_wavefuse(command: Sequence[str], chip: str, inputs: dict[str, Array], outputs: Sequence[str]) -> Run:
    """`command` is `wavefuse run` with a model."""
    with tempfile.TemporaryDirectory() as folder:
        given, results, report = (Path(folder, f) for f in ("in.safetensors", "out.safetensors", "report.json"))
        save_file(inputs, given)
        files = ["--inputs", str(given), "--outputs", str(results), "--report", str(report)]
        subprocess.run([*command, "--device", f"emu:{chip}", *files], check=True)
        counters, found = json.loads(report.read_text())["emulator"], load_file(results)
    return Run(
        sum(count for name, count in counters.items() if name.endswith("_instructions")),
        counters["matrix_instructions"],
        counters["global_bytes_read"] + counters["global_bytes_written"],
        [found[name] for name in outputs],
    )
