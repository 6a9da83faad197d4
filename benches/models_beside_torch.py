#!/usr/bin/env python3
"""Times the three applications' models beside torch.compile(mode="reduce-overhead") on one NVIDIA GPU.

Both sides get the same seeded random weights, and are held against PyTorch in f32. They are timed as in
beside_torch.py. The programs come from the applications' --export: lang-examples/README.md shows how.
"""

import argparse
import copy
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from timing import errors, median_us
from torch import Tensor

# Our error may be so many times that of PyTorch's own kernels in the same type.
MAX_ERROR_RATIO = 2
# torch.compile's is not under test: it need only show that the peer did the same work.
MAX_PEER_ERROR = 0.05
DURATION_MS = 200


@dataclass(frozen=True)
class Case:
    program: str
    output: str
    dtype: torch.dtype
    model: Any
    # From the model in some type: wavefuse's inputs, and the same run in PyTorch.
    prepare: Callable[[Any], tuple[dict[str, Tensor], Callable[[], Tensor]]]
    sizes: tuple[str, ...] = ()


def minilm() -> Case:
    """One sentence of 128 tokens. Only our side pools them, and PyTorch's is pooled for the check."""
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    ids = torch.randint(30000, (1, 128), device="cuda")
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    model = transformers.BertModel(config, add_pooling_layer=False)

    def prepare(model: Any) -> tuple[dict[str, Tensor], Callable[[], Tensor]]:
        return inputs, lambda: model(**inputs).last_hidden_state

    return Case("minilm", "embeddings", torch.half, model, prepare, ("--dim=batch=1", "--dim=length=128"))


def resnet50() -> Case:
    pixels = torch.randn(1, 3, 224, 224, device="cuda").half()

    def prepare(model: Any) -> tuple[dict[str, Tensor], Callable[[], Tensor]]:
        model.to(memory_format=torch.channels_last)
        image = pixels.to(model.dtype, memory_format=torch.channels_last)
        return {"pixels": pixels}, lambda: model(image).logits

    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return Case("resnet", "logits", torch.half, model, prepare)


def smollm2_token() -> Case:
    """One step at position 256 of a cache of 512."""
    config = transformers.LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30, num_attention_heads=9,
        num_key_value_heads=3, tie_word_embeddings=True, rms_norm_eps=1e-5, rope_theta=100000.0,
    )  # fmt: skip
    prompt, token = torch.randint(49152, (1, 257), device="cuda").split(256, 1)

    def prepare(model: Any) -> tuple[dict[str, Tensor], Callable[[], Tensor]]:
        cache = transformers.StaticCache(config, max_cache_len=512)
        model(prompt, past_key_values=cache)
        inputs = {f"cache.{k}": torch.cat([layer.keys, layer.values]) for k, layer in enumerate(cache.layers)}

        def step() -> Tensor:
            for layer in cache.layers:
                layer.cumulative_length.fill_(256)
            return model(token, past_key_values=cache).logits[0]

        return inputs | {"tokens": token[0], "position": torch.tensor(256)}, step

    return Case("decode", "logits", torch.bfloat16, transformers.LlamaForCausalLM(config), prepare)


CASES = {"minilm": minilm, "resnet50": resnet50, "smollm2_token": smollm2_token}


def run_wavefuse(options: argparse.Namespace, case: Case, tensors: dict[str, Tensor]) -> tuple[Any, Tensor, float]:
    """The report, the output, and the seconds that compiling the program's graph again takes."""
    with tempfile.TemporaryDirectory() as folder:
        given, results, report, program = (f"{folder}/{f}" for f in ("i.safetensors", "o.safetensors", "r", "p.wfp"))
        save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, given)
        target = "sm_{}{}".format(*torch.cuda.get_device_capability())
        start = time.perf_counter()
        source = options.programs / f"{case.program}.wfp"
        command = [options.wavefuse, "compile", source, "--target", target, *case.sizes, "-o", program]
        subprocess.run(command, check=True)
        compile_s = time.perf_counter() - start
        common = [program, "--device", "cuda", "--inputs", given]
        if options.tune:
            subprocess.run([options.wavefuse, "tune", *common], check=True, stdout=subprocess.DEVNULL)
        command = [options.wavefuse, "bench", *common, "--in-place", "--outputs", results, "--report", report]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(report).read_text()), load_file(results, device="cuda")[case.output], compile_s


def error(found: Tensor, exact: Tensor) -> float:
    """MiniLM's hidden states are pooled first, as our side pools them."""
    found, exact = (torch.nn.functional.normalize(x.float().mean(1)) if x.dim() == 3 else x for x in (found, exact))
    return next(errors([found], [exact]))


def print_kernels(report: Any) -> None:
    counts = Counter(kernel["name"] for kernel in report["kernels"])
    for name, count in counts.items():
        time_us = sum(kernel["time_us"] for kernel in report["kernels"] if kernel["name"] == name) / count
        print(f"{name} {count} x {time_us:.1f}", end="; ")
    print()


def measure(options: argparse.Namespace, name: str) -> bool:
    """Prints a row, and says whether the outputs hold."""
    torch.manual_seed(0)
    case = CASES[name]()
    model = case.model.cuda().to(case.dtype).eval()
    exact = case.prepare(copy.deepcopy(model).float())[1]()
    inputs, function = case.prepare(model)
    report, ours, compile_s = run_wavefuse(options, case, model.state_dict() | inputs)
    side_errors, peer = [error(ours, exact), error(function(), exact)], ["", "", ""]
    if not options.quick:
        compiled, start = torch.compile(function, mode="reduce-overhead", dynamic=False), time.perf_counter()
        compiled()
        torch.cuda.synchronize()
        first_call_s = time.perf_counter() - start
        side_errors.append(max(error(compiled(), exact) for _ in range(3)))
        theirs_us = median_us(compiled, DURATION_MS)
        peer = [f"{theirs_us:.0f}", f"{theirs_us / report['time_us']:.2f}", f"{first_call_s:.1f}"]
    cells = [f"{report['time_us']:.0f}", *peer[:2], str(report["launches"]), f"{compile_s:.1f}", peer[2]]
    print(f"| `{name}` | {' | '.join(cells)} | {', '.join(f'{it:.1e}' for it in side_errors)} |", flush=True)
    if options.kernels:
        print_kernels(report)
    return side_errors[0] <= MAX_ERROR_RATIO * side_errors[1] and all(it <= MAX_PEER_ERROR for it in side_errors[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with minilm.wfp, resnet.wfp and decode.wfp")
    parser.add_argument("--only", choices=CASES, action="append", help="leave the other models out")
    parser.add_argument("--quick", action="store_true", help="leave torch.compile out")
    parser.add_argument("--tune", action="store_true", help="run `wavefuse tune` first")
    parser.add_argument("--kernels", action="store_true", help="print the launches and microseconds of each kernel")
    parser.add_argument("--wavefuse", default="wavefuse", help="the command to time")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Model | wavefuse (µs) | torch.compile (µs) | Speed-up | Launches | Compiling (s) | First call (s) |", end="")
    print(" Errors: ours, eager, compiled |\n|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as caches, torch.no_grad():
        os.environ.update({name: caches for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")})
        if failures := [name for name in options.only or CASES if not measure(options, name)]:
            raise SystemExit(f"the error is too large for {', '.join(failures)}")


if __name__ == "__main__":
    main()
