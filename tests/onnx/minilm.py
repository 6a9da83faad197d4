"""Compiles all-MiniLM-L6-v2 once, and holds the program against onnxruntime on padded batches.

minilm.py WAVEFUSE DEVICE...      of cpu, emu:mi300a and emu:gfx1152
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

TARGETS = "gfx942,gfx11-generic,cpu"
MAX_DIFFERENCE = 1e-3
MAX_LAUNCHES = 50
MAX_ARENA_BYTES = 2_750_000
# Batch and length. The emulator's time grows with their product.
SMALL = [(1, 1), (3, 7), (2, 19)]
SIZES = {"cpu": [*SMALL, (8, 64), (5, 131), (1, 512)], "emu:mi300a": SMALL, "emu:gfx1152": SMALL}


def padded_batch(batch, length):
    random = np.random.default_rng(batch * 1000 + length)
    lengths = np.linspace(length, 1, batch, dtype=np.int64)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids, types = (random.integers(0, count, mask.shape) * mask for count in [30522, 2])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def main(wavefuse, devices, folder):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    program, inputs, outputs = (folder / name for name in ["model.wfp", "in.npz", "out.npy"])
    subprocess.run([wavefuse, "compile", model, "--target", TARGETS, "--no-graph", "-o", program], check=True)
    failures = 0
    for device in devices:
        for batch, length in SIZES[device]:
            tokens = padded_batch(batch, length)
            np.savez(inputs, **tokens)
            subprocess.run(
                [wavefuse, "run", program, "--device", device, "--inputs", inputs, "--outputs", outputs], check=True
            )
            found, [expected] = np.load(outputs), session.run(None, tokens)
            difference = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
            holds = difference <= MAX_DIFFERENCE
            failures += not holds
            print(f"MiniLM on {device}, {batch} x {length}: {'ok' if holds else 'FAILED'}, off by {difference:.1e}")
    return 1 if failures or not is_lean(wavefuse, model, folder) else 0


def is_lean(wavefuse, model, folder):
    """One sentence of 128 tokens keeps within its launches and memory, and `compile` foretells the launches."""
    np.savez(folder / "in.npz", **padded_batch(1, 128))
    commands = [
        ["compile", model, "--target=gfx942", "--dim=batch_size=1", "--dim=sequence_length=128", "-o", "fixed.wfp"],
        ["run", "fixed.wfp", "--device=emu:mi300a", "--inputs=in.npz", "--outputs=out.npy"],
    ]
    compiled, ran = (json.loads(subprocess.check_output([wavefuse, *it, "--report=-"], cwd=folder)) for it in commands)
    print(f"MiniLM at 1 x 128: {ran['launches']} launches ({compiled['launches']} foretold), {ran['arena_bytes']} bytes")
    return compiled["launches"] == ran["launches"] <= MAX_LAUNCHES and ran["arena_bytes"] <= MAX_ARENA_BYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(sys.argv[1], sys.argv[2:], Path(temporary)))
