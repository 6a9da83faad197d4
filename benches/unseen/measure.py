"""Prepares, times and checks cases in several processes, which share one GPU.

Only timing needs the GPU alone. So the processes go through four stages together, and take turns in the third:
wavefuse compiles, torch.compile compiles, both are timed, and the outputs are checked.
"""

import contextlib
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from timing import (
    DEVICE,
    FailedError,
    errors,
    listed,
    median_us,
    take_turns_to_autotune,
)
from torch import Tensor

from unseen.case import Bound, Case
from unseen.ours import Batch, Variant
from unseen.peer import LIKE_FOR_LIKE, Limits

# About three roundings to the type. Some integers may differ, as near ties may go either way.
TOLERANCES = {torch.bfloat16: 6e-3, torch.float16: 8e-4, torch.float32: 1e-5, torch.float64: 1e-13}
INTEGER_TOLERANCE = 5e-5
# Where eager PyTorch's error is above that, as in a deep model, ours may be so many times its own.
MAX_ERROR_RATIO = 2
# torch.compile captures its graph only after it has warmed up.
CALLS_TO_CAPTURE = 3


@dataclass(frozen=True)
class Settings:
    processes: int
    duration_ms: int
    # torch.compile's mode, or None to leave it out.
    mode: str | None


@dataclass
class Row:
    """What was found for one case. Times are in microseconds."""

    name: str
    description: str
    is_model: bool
    bound: Bound
    least_us: float = 0
    # By "eager", "compiled" and the names of LIKE_FOR_LIKE.
    peer_us: dict[str, float] = field(default_factory=dict)
    # By the variant's label: what `wavefuse bench` reported, with `compile_ms` from the first run.
    reports: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def check(found: Sequence[Tensor], exact: Sequence[Tensor], eager: Sequence[Tensor]) -> None:
    for output, error, eager_error in zip(found, errors(found, exact), errors(eager, exact), strict=True):
        tolerance = INTEGER_TOLERANCE
        if output.is_floating_point():
            tolerance = max(TOLERANCES[output.dtype], MAX_ERROR_RATIO * eager_error)
        if not error <= tolerance:
            raise FailedError(f"the relative error is {error:.2e}, and eager PyTorch's {eager_error:.2e}")


class Trial:
    """One case on its way through the stages. Its tensors are made anew in each, as all of them would not fit."""

    def __init__(self, case: Case, batches: list[Batch], folder: Path, settings: Settings) -> None:
        self.case, self.batches, self.folder, self.settings = case, batches, folder, settings
        self.row = Row(case.name, str(case), case.is_model, case.bound)
        self.peers: dict[str, Callable[..., Any]] = {}
        self.compile_ms: dict[str, float] = {}

    @contextlib.contextmanager
    def noting_failure(self, side: str) -> Iterator[None]:
        try:
            yield
        except (FailedError, RuntimeError, ValueError) as error:
            self.row.failures.setdefault(side, str(error))

    def for_each_variant(self, action: Callable[[Batch, str], None]) -> None:
        for batch in self.batches:
            if batch.variant.label not in self.row.failures:
                with self.noting_failure(batch.variant.label):
                    action(batch, batch.variant.label)

    def compile_ours(self) -> None:
        """A run fills the caches of wavefuse and the driver. It leaves the race to the timed run."""
        self.folder.mkdir()
        self.model = self.case.save(self.folder)
        save_file(self.case.tensors(), self.folder / "inputs.safetensors")

        def run(batch: Batch, label: str) -> None:
            report = batch.command("run", self.case, self.model, "--tuning=table", "--outputs=/dev/null")
            self.compile_ms[label] = report["compile_ms"]

        self.for_each_variant(run)

    def compile_peer(self) -> None:
        inputs, eager = list(self.case.tensors().values()), self.case.peer()
        eager(*inputs)
        self.peers["eager"] = eager
        if self.settings.mode:
            with self.noting_failure("compiled"):
                # A model has so many launches that the host would hold it up, were they not replayed as a graph.
                is_replayed = self.case.is_model and self.settings.mode == "default"
                mode = "reduce-overhead" if is_replayed else self.settings.mode
                compiled = torch.compile(eager, mode=mode, dynamic=False)
                compiled(*inputs)
                self.peers["compiled"] = compiled

    def time(self, limits: Limits) -> None:
        inputs, duration_ms = list(self.case.tensors().values()), self.settings.duration_ms
        self.row.least_us = limits.least_us(self.case, inputs, listed(self.peers["eager"](*inputs)))

        def peer_us(name: str) -> float:
            for _ in range(CALLS_TO_CAPTURE):
                self.peers[name](*inputs)
            return median_us(lambda: self.peers[name](*inputs), duration_ms)

        self.row.peer_us = {name: peer_us(name) for name in self.peers}
        if self.case.bound in LIKE_FOR_LIKE:
            name, setting = LIKE_FOR_LIKE[self.case.bound]
            with self.noting_failure(name), setting():
                self.row.peer_us[name] = peer_us("eager")

        def bench(batch: Batch, label: str) -> None:
            options = f"--duration={duration_ms}", f"--bandwidth={limits.bytes_per_us / 1000}"
            report = batch.command("bench", self.case, self.model, *options)
            self.row.reports[label] = report | {"compile_ms": self.compile_ms[label]}

        self.for_each_variant(bench)

    def check(self, turn: Any) -> None:
        """The tuning table now has the routes that were timed, so a run gives the bits that they gave."""
        inputs = list(self.case.tensors().values())
        # Attention in f64 stores its scores, for which there is room in only one process at a time.
        with turn:
            exact, eager = listed(self.case.exact(inputs)), listed(self.peers["eager"](*inputs))
            torch.cuda.empty_cache()
        self.for_each_variant(lambda batch, _: check(batch.outputs(self.case, self.model), exact, eager))
        shutil.rmtree(self.folder)


class Pool:
    """What the processes share. They are forked before any has used the GPU, and so inherit it."""

    current: "Pool"

    def __init__(self, work: Sequence[tuple[Case, list[Variant]]], folder: Path, settings: Settings) -> None:
        self.work, self.folder, self.settings = work, folder, settings
        self.processes, self.context = min(settings.processes, len(work)), multiprocessing.get_context("fork")
        self.barrier, self.turn = self.context.Barrier(self.processes), self.context.RLock()
        self.results, self.start = self.context.Manager().dict(), time.perf_counter()

    def stage(self, name: str, trials: list[Trial], action: Callable[[Trial], None]) -> None:
        for trial in trials:
            if "PyTorch" not in trial.row.failures:
                with trial.noting_failure("PyTorch"):
                    action(trial)
                torch.cuda.empty_cache()
        if self.barrier.wait() == 0:
            print(f"{time.perf_counter() - self.start:.0f} s: {name}", file=sys.stderr, flush=True)

    def time_in_turn(self, trial: Trial) -> None:
        with self.turn:
            if "limits" not in self.results:
                self.results["limits"] = Limits.measure()
                self.results["device"] = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
            trial.time(self.results["limits"])

    def measure_share(self, process: int) -> list[Row]:
        share = self.work[process :: self.processes]
        batches = {variant: Batch(variant, self.folder) for _, variants in share for variant in variants}
        trials = [
            Trial(case, [batches[it] for it in variants], self.folder / case.name, self.settings)
            for case, variants in share
        ]
        if self.settings.mode:
            take_turns_to_autotune(self.turn)
        self.stage("wavefuse has compiled", trials, Trial.compile_ours)
        self.stage("PyTorch has compiled", trials, Trial.compile_peer)
        self.stage("both are timed", trials, self.time_in_turn)
        self.stage("the outputs are checked", trials, lambda trial: trial.check(self.turn))
        for batch in batches.values():
            batch.close()
        return [trial.row for trial in trials]


def measure_share(process: int) -> list[Row]:
    torch.set_grad_enabled(False)
    try:
        return Pool.current.measure_share(process)
    except BaseException:
        # The others would wait for this one for ever.
        Pool.current.barrier.abort()
        raise


def measure(work: Sequence[tuple[Case, list[Variant]]], settings: Settings) -> tuple[list[Row], str]:
    """The rows, and a line that names the hardware."""
    # The kernels of one family share their Python code, and each must be compiled for its own shapes.
    torch._dynamo.config.recompile_limit = 1000
    torch._dynamo.config.accumulated_recompile_limit = 1000
    with tempfile.TemporaryDirectory() as folder:
        pool = Pool.current = Pool(work, Path(folder), settings)
        with ProcessPoolExecutor(pool.processes, pool.context) as executor:
            shares = [executor.submit(measure_share, process) for process in range(pool.processes)]
        if failures := [failure for share in shares if (failure := share.exception())]:
            raise ExceptionGroup("a process failed", [it for it in failures if isinstance(it, Exception)])
    rows = [row for share in shares for row in share.result()]
    if "limits" not in pool.results:
        return rows, "Nothing was timed"
    copy_tb_per_s = pool.results["limits"].bytes_per_us / 1e6
    return rows, f"{pool.results['device']}, PyTorch {torch.__version__}, copy {copy_tb_per_s:.2f} TB/s"
