"""Times PyTorch's side of a benchmark as `wavefuse bench` times ours, and compares the two sides' outputs."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

# The CPU serves only to try a script out.
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"

# More than a GPU's L2 cache, and about the time that it takes to fill.
FLUSH_BYTES, FLUSH_MS = 256 << 20, 0.1
MIN_ROUNDS = 7
# For each round; about 0.2 ms.
HEAD_START_CYCLES = 400_000


class FailedError(Exception):
    """A side failed, or its outputs are beyond the tolerance."""


def median_us(work: Callable[[], object], duration_ms: int) -> float:
    start = time.perf_counter()
    work()
    if DEVICE == "cpu":
        return 1e6 * (time.perf_counter() - start)
    torch.cuda.synchronize()
    round_ms = 1000 * (time.perf_counter() - start) + FLUSH_MS
    rounds = max(MIN_ROUNDS, round(duration_ms / round_ms))
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=DEVICE)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(rounds)]
    # Python can take longer to launch a short kernel than the GPU to run it, so the GPU waits for it to get ahead.
    torch.cuda._sleep(rounds * HEAD_START_CYCLES)
    for before, after in events:
        flush.zero_()
        before.record()
        work()
        after.record()
    torch.cuda.synchronize()
    return 1000 * float(statistics.median(before.elapsed_time(after) for before, after in events))


def copy_bytes_per_us() -> float:
    """The rate of a 1 GiB copy, counting its reads and its writes."""
    source = torch.randn(1 << 28 if DEVICE == "cuda" else 1 << 14, device=DEVICE)
    target = torch.empty_like(source)
    return float(2 * source.nbytes / median_us(lambda: target.copy_(source), 50))


def take_turns_to_autotune(turn: Any) -> None:
    """torch.compile times its candidates, and would pick slow ones if other processes timed theirs meanwhile."""
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmark = benchmarker.benchmark_gpu

    def in_turn(*arguments: Any, **options: Any) -> Any:
        with turn:
            return benchmark(*arguments, **options)

    benchmarker.benchmark_gpu = in_turn


def listed(outputs: Any) -> list[Tensor]:
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def errors(found: Sequence[Tensor], exact: Sequence[Tensor]) -> Iterator[float]:
    """For each output, the norm of the error over the norm of the result; for integers, the share that differ."""
    for output, right in zip(found, exact, strict=True):
        if output.shape != right.shape:
            raise FailedError(f"the shape is {list(output.shape)}, not {list(right.shape)}")
        if output.is_floating_point():
            yield float((output.double() - right.double()).norm() / right.double().norm())
        else:
            yield float((output != right).double().mean())
