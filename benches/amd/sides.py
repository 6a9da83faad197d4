"""Runs a Triton kernel or a wavefuse graph on the emulator, and gives its profile and what it wrote.

The sizes are those of real work, so the emulator runs only a sample of each grid and scales the counts.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import triton
from numpy.typing import NDArray
from safetensors.numpy import load_file
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

Array = NDArray[Any]
Profile = Mapping[str, Any]
TO_DEVICE, TO_HOST = 1, 2
POINTER_TYPES = {"bfloat16": "*bf16", "float16": "*fp16"}
CHIPS = ("gfx942", "gfx1151", "gfx1201", "gfx90a", "gfx1100", "gfx90c", "gfx1032")
MAX_LANES, MAX_SHARED_BYTES = 1024, 64 << 10
SAMPLED_WORKGROUPS = 4
# What an element of 16 bits holds in a new allocation of the emulator.
UNWRITTEN = 0xFFFF


@dataclass(frozen=True)
class Written:
    """The elements of an output that a run wrote, by their places in the flattened tensor."""

    places: Array
    values: Array

    @staticmethod
    def of(output: Array) -> "Written":
        places = np.flatnonzero(output.view(np.uint16) != UNWRITTEN)
        return Written(places, output.ravel()[places])


@dataclass(frozen=True)
class Run:
    """The launches that compute one workload. Where there are several, the longest gives occupancy and distance."""

    label: str
    profiles: Sequence[Profile]
    outputs: Sequence[Written]
    # The share of the grid that ran.
    share: float

    @property
    def longest(self) -> Profile:
        return max(self.profiles, key=lambda profile: sum(profile["issue_cycles"].values()))

    @property
    def waves(self) -> float:
        return float(self.longest["occupancy"]["waves_per_simd"])

    @property
    def cycles(self) -> int:
        return sum(sum(profile["issue_cycles"].values()) for profile in self.profiles)

    @property
    def distance(self) -> int:
        return round(float(self.longest["prefetch_cycles"]))

    @property
    def spills(self) -> bool:
        return any(profile["occupancy"]["scratch_bytes"] for profile in self.profiles)

    def __str__(self) -> str:
        def line(profile: Profile) -> str:
            units = ", ".join(f"{cycles:,} {unit}" for unit, cycles in profile["issue_cycles"].items())
            resources = ", ".join(f"{name} {value}" for name, value in profile["occupancy"].items())
            conflicts = f"{profile['bank_conflict_cycles']:,} in bank conflicts"
            return f"\n    {profile['workgroups']} workgroups; {units}; {conflicts}; {resources}"

        figures = f"{self.waves:g} waves, {self.cycles:,} cycles, distance {self.distance}"
        return f"{self.label}: {figures}{''.join(map(line, self.profiles))}"


@dataclass(frozen=True)
class Launch:
    """A Triton function with its grid, its sizes, and one configuration. Its other parameters are pointers."""

    function: Callable[..., None]
    grid: tuple[int, int]
    sizes: Mapping[str, int]
    tile: Mapping[str, int]
    waves: int
    stages: int = 1


def device(chip: str, is_sampled: bool = True) -> str:
    return f"{chip}:profile=json" + (f":sample={SAMPLED_WORKGROUPS}" if is_sampled else "")


def read_profiles(text: str) -> list[Profile]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def sampled_run(label: str, profile: Profile, outputs: Sequence[Array]) -> Run:
    share = min(SAMPLED_WORKGROUPS / profile["workgroups"], 1)
    return Run(label, [profile], [Written.of(output) for output in outputs], share)


@contextmanager
def standard_error_in(file: IO[str]) -> Iterator[None]:
    """Unlike `contextlib.redirect_stderr`, it also holds for what a library prints."""
    usual = os.dup(sys.stderr.fileno())
    os.dup2(file.fileno(), sys.stderr.fileno())
    try:
        yield
    finally:
        os.dup2(usual, sys.stderr.fileno())
        os.close(usual)


class Emulator:
    """The emulator's shared library, with a device for each of `CHIPS`."""

    def __init__(self, file: str) -> None:
        os.environ["WAVEFUSE_EMULATED_GPUS"] = ",".join(map(device, CHIPS))
        self.file, self.library = file, ctypes.CDLL(file)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} gave the error {status}")

    def create(self, name: str, *arguments: object) -> ctypes.c_void_p:
        """The handle that a function gives through its first argument."""
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def functions(self, chip: str, code_object: bytes, names: Sequence[str]) -> list[ctypes.c_void_p]:
        """It also makes the chip the current device."""
        self.call("hipSetDevice", CHIPS.index(chip))
        module = self.create("hipModuleLoadData", code_object)
        return [self.create("hipModuleGetFunction", module, name.encode()) for name in names]

    def run_triton(
        self, launch: Launch, chip: str, inputs: Sequence[Array], shapes: Sequence[tuple[int, ...]]
    ) -> Run | None:
        """`shapes` are those of the outputs. There is no run if the workgroup is more than the chip can hold."""
        width, traced = 64 if chip.startswith("gfx9") else 32, triton.jit(launch.function)
        if launch.waves * width > MAX_LANES:
            return None
        outputs = [np.empty(shape, inputs[0].dtype) for shape in shapes]
        arrays, constants = [*inputs, *outputs], {**launch.sizes, **launch.tile}
        types = [POINTER_TYPES[array.dtype.name] for array in arrays] + ["constexpr"] * len(constants)
        # What Triton's launcher tells its compiler of aligned tensors below 2 GiB.
        known = {(number,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for number in range(len(arrays))}
        source = ASTSource(traced, dict(zip(traced.arg_names, types, strict=True)), constants, known)
        # AMD advises matrix instructions of 16 rows, and on gfx942 reads of shared memory that serve two of them.
        advised = {"matrix_instr_nonkdim": 16, "kpack": 2} if chip == "gfx942" else {}
        options = {"num_warps": launch.waves, "num_stages": launch.stages, "enable_fp_fusion": True, **advised}
        kernel = triton.compile(source, GPUTarget("hip", chip, width), options)
        if kernel.metadata.shared > MAX_SHARED_BYTES:
            return None

        [function] = self.functions(chip, kernel.asm["hsaco"], [kernel.metadata.name])
        pointers = [self.create("hipMalloc", ctypes.c_size_t(array.nbytes)) for array in arrays]
        for pointer, array in zip(pointers, inputs, strict=False):
            self.call("hipMemcpyAsync", pointer, array.ctypes, ctypes.c_size_t(array.nbytes), TO_DEVICE, None)
        # Triton appends two pointers, which these kernels do not use.
        words = (ctypes.c_void_p * (len(pointers) + 2))(*pointers)
        size = ctypes.c_size_t(ctypes.sizeof(words))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(words), 2, ctypes.addressof(size), 3)
        geometry = (*launch.grid, 1, launch.waves * width, 1, 1, kernel.metadata.shared)
        with tempfile.NamedTemporaryFile("w") as log:
            with standard_error_in(log):
                self.call("hipModuleLaunchKernel", function, *geometry, None, None, extra)
                self.call("hipStreamSynchronize", None)
            [profile] = read_profiles(Path(log.name).read_text(encoding="utf-8"))
        for pointer, array in zip(pointers[len(inputs) :], outputs, strict=True):
            self.call("hipMemcpyAsync", array.ctypes, pointer, ctypes.c_size_t(array.nbytes), TO_HOST, None)
        for pointer in pointers:
            self.call("hipFree", pointer)
        tile = "x".join(map(str, launch.tile.values()))
        return sampled_run(f"{tile}, {launch.waves} waves, {launch.stages} stages", profile, outputs)

    def run_wavefuse(self, command: Sequence[str], chip: str, names: Sequence[str], is_sampled: bool = True) -> Run:
        """`command` is `wavefuse run` with a model and its inputs, and `names` are those of its outputs."""
        environment = {
            **os.environ,
            "WAVEFUSE_HIP_LIBRARY": self.file,
            "WAVEFUSE_EMULATED_GPUS": device(chip, is_sampled),
        }
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder, "outputs.safetensors")
            options = [
                "--device=hip",
                "--tuning=off",
                "--placement=copy",
                "--no-cache",
                "--report=-",
                f"--outputs={results}",
            ]
            ended = subprocess.run([*command, *options], env=environment, capture_output=True, text=True, check=False)
            if ended.returncode:
                raise SystemExit(f"wavefuse failed on {chip}:\n{ended.stderr}")
            found = load_file(results)
        profiles, outputs = read_profiles(ended.stderr), [found[name] for name in names]
        label = ", ".join(gemm["solution"] for gemm in json.loads(ended.stdout)["gemms"]) or "wavefuse"
        if not is_sampled:
            return Run(label, profiles, [Written.of(output) for output in outputs], 1)
        if len(profiles) > 1:
            # A later launch needs all that an earlier one writes.
            return self.run_wavefuse(command, chip, names, is_sampled=False)
        return sampled_run(label, profiles[0], outputs)
