"""Times all-MiniLM-L6-v2 from ONNX, at one sentence of 128 tokens in f32, beside IREE and onnxruntime."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download

LENGTH = 128
SIZES = ["--dim=batch_size=1", f"--dim=sequence_length={LENGTH}"]
MAX_DIFFERENCE = 1e-3
# The sides take turns, so that a change in the machine's load meets both.
ROUNDS = 5


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def execute(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def report(wavefuse: str, folder: Path, *arguments: str | Path) -> Any:
    execute(wavefuse, *arguments, "--report", folder / "report.json")
    return json.loads((folder / "report.json").read_text())


def compiling(wavefuse: str, model: str, folder: Path) -> None:
    """IREE's time leaves out its import, and wavefuse's includes it."""
    fixed, tools = onnx.load(model), Path(sys.executable).parent
    for value in [*fixed.graph.input, *fixed.graph.output]:
        for dimension, size in zip(value.type.tensor_type.shape.dim, [1, LENGTH], strict=False):
            dimension.dim_value = size
    onnx.save(fixed, folder / "fixed.onnx")
    execute(tools / "iree-import-onnx", folder / "fixed.onnx", "--opset-version=17", "-o", folder / "model.mlir")
    flags = ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx942", "-o", str(folder / "model.vmfb")]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        theirs.append(seconds(lambda: execute(tools / "iree-compile", folder / "model.mlir", *flags)))
        ours.append(seconds(lambda: execute(wavefuse, "compile", model, "--target=gfx942", *SIZES, "-o", folder / "m.wfp")))
    ours_s, theirs_s = statistics.median(ours), statistics.median(theirs)
    print(f"compiling for gfx942: {ours_s:.2f} s, IREE {theirs_s:.2f} s, speed-up {theirs_s / ours_s:.1f}")
    run = report(wavefuse, folder, "run", folder / "m.wfp", "--device=emu:gfx942", *files(folder))
    print(f"on the emulator: {run['launches']} launches, {run['arena_bytes'] / 1e6:.2f} MB of intermediates")


def running(wavefuse: str, model: str, folder: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session, tokens = onnxruntime.InferenceSession(model, options), dict(np.load(folder / "in.npz"))
    ours, theirs = [], []
    for _ in range(ROUNDS):
        theirs.append(1e3 * statistics.median(seconds(lambda: session.run(None, tokens)) for _ in range(30)))
        # onnxruntime's threads spin for a while after a run.
        time.sleep(1)
        ours.append(report(wavefuse, folder, "bench", model, "--device=cpu", *SIZES, *files(folder))["time_us"] / 1e3)
    ours_ms, theirs_ms = statistics.median(ours), statistics.median(theirs)
    print(f"running on {options.intra_op_num_threads} cores: {ours_ms:.1f} ms, onnxruntime {theirs_ms:.1f} ms,", end=" ")
    print(f"speed-up {theirs_ms / ours_ms:.2f}")


def files(folder: Path) -> list[str]:
    return [f"--inputs={folder / 'in.npz'}", f"--outputs={folder / 'out.npy'}"]


PARTS = {"compiling": compiling, "running": running}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wavefuse", default="wavefuse", help="the command to time")
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(0, 30522, (1, LENGTH))
    tokens: dict[str, Any] = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    [expected] = onnxruntime.InferenceSession(model).run(None, tokens)
    for name in [options.only] if options.only else PARTS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            np.savez(f"{folder}/in.npz", **tokens)
            PARTS[name](options.wavefuse, model, Path(folder))
            if not (difference := np.abs(np.load(f"{folder}/out.npy") - expected).max()) <= MAX_DIFFERENCE:
                raise SystemExit(f"the result is off onnxruntime's by {difference}")


if __name__ == "__main__":
    main()
