"""Writes what transformers gives for the cases of `check-models` into a folder.

For each chat there are NAME.messages and NAME.tokens, with a line for each turn. For image classes there are
picture.png and logits.safetensors. The checkpoints are the folders smollm2, odd-llama and resnet.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import save_file
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    ResNetForImageClassification,
)

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
QUESTIONS = [
    "Why is the sky blue?",
    "Write a Rust function that adds two numbers.",
    "Tell a long story about a café in São Paulo.",
]
# The emulator's time grows with a prompt's length, and the chat template alone has 30 tokens.
OPENINGS = ["The capital of France is", "1, 2, 3,", "Once upon"]


def link(folder: Path, repository: str, names: list[str]) -> Path:
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(Path(hf_hub_download(repository, name)).resolve())
    return folder


def odd_llama(folder: Path) -> Path:
    """A small random model with what SmolLM2 lacks: shards, its own output matrix, odd heads and scaled angles."""
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    config = LlamaConfig(
        vocab_size=49152, hidden_size=40, intermediate_size=72, num_hidden_layers=2, num_attention_heads=4,
        num_key_value_heads=2, head_dim=12, initializer_range=0.3, tie_word_embeddings=False,
        rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **scaling},
    )  # fmt: skip
    AutoModelForCausalLM.from_config(config).save_pretrained(folder, max_shard_size="8MB")
    assert (folder / "model.safetensors.index.json").exists()
    return folder


def write_chat(case: Path, checkpoint: Path, messages: list[str], count: int, is_raw: bool = False) -> None:
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(checkpoint)
    history, lines = [], ""
    for message in messages:
        history.append({"role": "user", "content": message})
        text = message if is_raw else tokenizer.apply_chat_template(history, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer(text, add_special_tokens=is_raw, return_tensors="pt")
        answer = model.generate(**prompt, max_new_tokens=count, do_sample=False)[0, prompt.input_ids.shape[1] :]
        history.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
        lines += "".join(f"{token} " for token in answer.tolist()) + "\n"
    case.with_suffix(".messages").write_text("\n".join(messages) + "\n", encoding="utf-8")
    case.with_suffix(".tokens").write_text(lines, encoding="utf-8")


def write_picture(folder: Path, checkpoint: Path) -> None:
    """The picture is 256 pixels high, so that it is only cut: no two libraries scale alike."""
    blots = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 10), (256, 320), mode="bicubic")[0]
    colours = (255 * (blots + 0.05 * torch.randn_like(blots)).clamp(0, 1)).byte()
    Image.fromarray(colours.permute(1, 2, 0).numpy()).save(folder / "picture.png")
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    pixels = (colours[None, :, 16:240, 48:272] / 255 - mean) / deviation
    logits = ResNetForImageClassification.from_pretrained(checkpoint)(pixels).logits
    save_file({"logits": logits}, folder / "logits.safetensors")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True, exist_ok=True)
    repository, model_files = "HuggingFaceTB/SmolLM2-135M-Instruct", ["config.json", "model.safetensors"]
    smollm2 = link(folder / "smollm2", repository, [*model_files, *TOKENIZER_FILES])
    for number, question in enumerate(QUESTIONS):
        write_chat(folder / f"question{number}", smollm2, [question], 32)
    write_chat(folder / "turns", smollm2, ["My name is Ada.", "What is my name?"], 12)
    write_chat(folder / "openings", smollm2, OPENINGS, 2, is_raw=True)
    write_chat(folder / "odd", link(odd_llama(folder / "odd-llama"), repository, TOKENIZER_FILES), QUESTIONS, 8, True)
    write_picture(folder, link(folder / "resnet", "microsoft/resnet-50", model_files))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
