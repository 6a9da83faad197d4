"""Holds sentence-search's embeddings against onnxruntime's.

    reference.py write FOLDER               sentences.txt, tokens.safetensors, reference.safetensors,
                                            and links to the checkpoint, for --model
    reference.py compare FOLDER FILE TYPE   fails unless FILE's embeddings are near enough for f32 or f16
    reference.py logits FOLDER FILE         the same for image-classes, and a folder of transformers_reference.py
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
# Their lengths differ, so most rows are padded. The emulator's time grows with the longest.
SENTENCES = ["Where is the café?", "Yes", "Fusing kernels saves 3 trips to GPU memory."]
MAX_F32_DIFFERENCE = 1e-4
MIN_F16_COSINE = 0.999
MAX_LOGIT_DIFFERENCE = 1e-3


def write(folder: Path) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()
    encodings = tokenizer.compile().encode_batch(SENTENCES)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    tokens = {"input_ids": ids, "attention_mask": mask}

    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    hidden = session.run(["last_hidden_state"], tokens | {"token_type_ids": np.zeros_like(ids)})[0]
    mean = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    embeddings = mean / np.linalg.norm(mean, axis=1, keepdims=True)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sentences.txt").write_text("\n".join(SENTENCES) + "\n", encoding="utf-8")
    save_file(tokens, folder / "tokens.safetensors")
    save_file({"embeddings": embeddings.astype(np.float32)}, folder / "reference.safetensors")
    for name in ["config.json", "model.safetensors", "tokenizer.json"]:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(Path(hf_hub_download(CHECKPOINT, name)).resolve())


def compare(folder: Path, file: Path, dtype: str) -> bool:
    expected = load_file(folder / "reference.safetensors")["embeddings"].astype(np.float64)
    found = load_file(file)["embeddings"].astype(np.float64)
    if found.shape != expected.shape:
        print(f"FAILED: the embeddings have the shape {found.shape}, not {expected.shape}")
        return False
    difference = np.abs(found - expected).max()
    cosine = ((found * expected).sum(1) / np.linalg.norm(found, axis=1)).min()
    holds = bool(difference <= MAX_F32_DIFFERENCE if dtype == "f32" else cosine >= MIN_F16_COSINE)
    print(f"{'ok' if holds else 'FAILED'}: greatest difference {difference:.1e}, least cosine {cosine:.7f}")
    return holds


def compare_logits(folder: Path, file: Path) -> bool:
    expected, found = (load_file(path)["logits"] for path in (folder / "logits.safetensors", file))
    difference = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    holds = bool(difference <= MAX_LOGIT_DIFFERENCE)
    print(f"{'ok' if holds else 'FAILED'}: greatest difference {difference:.1e}")
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write").add_argument("folder", type=Path)
    comparison, logits = commands.add_parser("compare"), commands.add_parser("logits")
    for command in comparison, logits:
        command.add_argument("folder", type=Path)
        command.add_argument("file", type=Path)
    comparison.add_argument("dtype", choices=["f32", "f16"])
    arguments = parser.parse_args()
    if arguments.command == "write":
        write(arguments.folder)
        return 0
    if arguments.command == "logits":
        return 0 if compare_logits(arguments.folder, arguments.file) else 1
    return 0 if compare(arguments.folder, arguments.file, arguments.dtype) else 1


if __name__ == "__main__":
    sys.exit(main())
