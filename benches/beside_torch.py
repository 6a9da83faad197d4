#!/usr/bin/env python3
"""Times wavefuse beside torch.compile on one NVIDIA GPU, after checking each against f64 PyTorch.

Both sides are timed the same way: inputs resident, the L2 cache flushed before each run, device events
around the work, and the median of many runs. The floor is the time to move each input and output once
at the bandwidth of a large copy, measured in the same run.
"""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from triton.testing import do_bench

EXAMPLES = Path(__file__).resolve().parent.parent / "lang-examples"
# The norm of the error over the norm of the result. Rounding to bf16 alone gives about 0.002.
TOLERANCES = {torch.bfloat16: 6e-3, torch.float32: 1e-5}


@dataclass(frozen=True)
class Workload:
    """A function that lang-examples has as a .wf file of the same name, and inputs named as they are there."""

    function: Callable[..., tuple[Tensor, ...]]
    inputs: Callable[[], dict[str, Tensor]]
    outputs: tuple[str, ...] = ("output",)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def near_one(count: int) -> Tensor:
    return torch.empty(count, device="cuda").uniform_(0.5, 1.5)


def bias_gelu(x: Tensor, bias: Tensor) -> tuple[Tensor]:
    return (torch.nn.functional.gelu(x + bias),)


def add_rmsnorm(x: Tensor, residual: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total, torch.nn.functional.rms_norm(total, scale.shape, scale, eps=1e-5)


def softmax(x: Tensor) -> tuple[Tensor]:
    return (torch.softmax(x, dim=-1),)


def black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> tuple[Tensor]:
    rate, volatility = 0.02, 0.3
    deviation = volatility * torch.sqrt(years)
    upper = (torch.log(spot / strike) + (rate + volatility**2 / 2) * years) / deviation
    chances = [0.5 * (1 + torch.erf(d * math.sqrt(0.5))) for d in (upper, upper - deviation)]
    return (spot * chances[0] - strike * torch.exp(-rate * years) * chances[1],)


WORKLOADS = {
    "bias_gelu": Workload(bias_gelu, lambda: {"x": normal(16384, 4096), "b": normal(4096)}),
    "add_rmsnorm": Workload(
        add_rmsnorm,
        lambda: {"x": normal(16384, 4096), "residual": normal(16384, 4096), "weight": normal(4096)},
        ("sum", "normed"),
    ),
    "softmax": Workload(softmax, lambda: {"x": normal(4096, 32000)}),
    "black_scholes": Workload(
        black_scholes, lambda: {name: near_one(1 << 25) for name in ("spot", "strike", "years")}
    ),
}


def median_us(work: Callable[[], object]) -> float:
    return 1000 * float(do_bench(work, rep=200, return_mode="median"))


def copy_bytes_per_us() -> float:
    source = normal(1 << 29)
    destination = torch.empty_like(source)
    return float(2 * source.nbytes / median_us(lambda: destination.copy_(source)))


def check(side: str, found: list[Tensor], exact: tuple[Tensor, ...]) -> float:
    """The largest relative error among the outputs; it stops the run if one is beyond its tolerance."""
    errors = []
    for output, wanted in zip(found, exact, strict=True):
        errors.append(float((output.cuda().double() - wanted).norm() / wanted.norm()))
        if not errors[-1] <= TOLERANCES[output.dtype]:
            raise SystemExit(f"{side} is wrong: relative error {errors[-1]:.2e}")
    return max(errors)


def run_wavefuse(command: str, name: str, inputs: dict[str, Tensor]) -> tuple[float, list[Tensor]]:
    """The median time and the outputs."""
    with tempfile.TemporaryDirectory() as folder:
        given, results, report = (Path(folder, f) for f in ("in.safetensors", "out.safetensors", "report.json"))
        save_file(inputs, given)
        files = ["--inputs", str(given), "--outputs", str(results), "--report", str(report)]
        model = str(EXAMPLES / f"{name}.wf")
        subprocess.run([command, "bench", model, "--device", "cuda", *files], check=True, stdout=subprocess.DEVNULL)
        outputs = load_file(results, device="cuda")
        return json.loads(report.read_text())["time_us"], [outputs[key] for key in WORKLOADS[name].outputs]


def measure(command: str, name: str, bytes_per_us: float) -> str:
    workload = WORKLOADS[name]
    named = workload.inputs()
    inputs = list(named.values())
    exact = workload.function(*(tensor.double() for tensor in inputs))

    ours_us, outputs = run_wavefuse(command, name, named)
    error = check(f"wavefuse's {name}", outputs, exact)
    compiled = torch.compile(workload.function, mode="max-autotune-no-cudagraphs", dynamic=False)
    check(f"torch.compile's {name}", list(compiled(*inputs)), exact)
    theirs_us = median_us(lambda: compiled(*inputs))

    floor_us = sum(tensor.nbytes for tensor in inputs + outputs) / bytes_per_us
    cells = [f"{ours_us:.1f}", f"{theirs_us:.1f}", f"{theirs_us / ours_us:.2f}", f"{floor_us:.1f}"]
    return f"| {name} | {' | '.join(cells)} | {floor_us / ours_us:.0%} | {error:.1e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--wavefuse", default="wavefuse", help="the command to time")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    bytes_per_us = copy_bytes_per_us()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, copy {bytes_per_us / 1e6:.2f} TB/s\n")
    print("| Workload | wavefuse (µs) | torch.compile (µs) | Speed-up | Floor (µs) | Share of floor | Error |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.names or WORKLOADS:
        print(measure(arguments.wavefuse, name, bytes_per_us), flush=True)


if __name__ == "__main__":
    main()
