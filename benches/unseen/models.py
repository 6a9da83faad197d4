"""Whole models with seeded random weights, in f16, at batch sizes that fill a large GPU. We run their ONNX export."""

import copy
import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timing import DEVICE
from torch import Tensor, nn

from unseen.case import Bound

Shape = Sequence[str | int]
# The inputs of these names are drawn below these, which every vocabulary and every set of classes here holds.
INDEX_ENDS = {"ids": 30000, "labels": 1000}


class Network(nn.Module):  # type: ignore[misc]
    """Makes a library's model a function from tensors to one tensor."""

    def __init__(self, model: Any, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.model, *inputs).contiguous()


@dataclass
class Model:
    build: Callable[[], Any]
    # `ids`, `labels` and `mask` are integers, and the others f16. Each name in a shape is a free size of the export.
    shapes: dict[str, Shape]
    sizes: dict[str, int]
    call: Callable[..., Tensor] = lambda model, *inputs: model(*inputs)
    # PyTorch has two exporters, and users have files from both.
    uses_dynamo: bool = False
    name: str = ""
    is_model: bool = True
    bound: Bound = Bound.MATRIX
    flops: float = 0
    moved_bytes: float | None = 0

    def tensors(self, batch: int | None = None) -> dict[str, Tensor]:
        torch.manual_seed(0)
        sizes, tensors = self.sizes | ({"batch": batch} if batch else {}), {}
        for name, symbols in self.shapes.items():
            shape = [sizes[it] if isinstance(it, str) else it for it in symbols]
            if name in INDEX_ENDS:
                tensors[name] = torch.randint(INDEX_ENDS[name], shape, device=DEVICE)
            elif name == "mask":
                lengths = torch.randint(shape[1] // 2, shape[1] + 1, (shape[0], 1), device=DEVICE)
                tensors[name] = (torch.arange(shape[1], device=DEVICE) < lengths).long()
            else:
                tensors[name] = torch.randn(shape, device=DEVICE).half()
        return tensors

    @functools.cached_property
    def network(self) -> Any:
        torch.manual_seed(0)
        with torch.device(DEVICE):
            network = Network(self.build(), self.call).to(DEVICE).eval().requires_grad_(False)
        # Biases start as zeros and gains as ones, which an exporter would merge or drop. Some last layers start as
        # zeros too, and would hide every error before them.
        for parameter in network.parameters():
            if parameter.squeeze().dim() <= 1 or not parameter.any():
                parameter += 0.05 * torch.randn_like(parameter)
        # With the statistics that batch norms start with, a deep network's values would fade to nothing.
        if norms := [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]:
            for norm in norms:
                norm.train().momentum = 1.0
            network(*widened(list(self.tensors(batch=8).values())))
        return network.eval().half()

    def save(self, folder: Path) -> Path:
        path, example = folder / "model.onnx", tuple(self.tensors(batch=2).values())
        axes = {
            name: {axis: symbol for axis, symbol in enumerate(shape) if isinstance(symbol, str)}
            for name, shape in self.shapes.items()
        }
        free = {"dynamic_shapes": (tuple(axes.values()),)} if self.uses_dynamo else {"dynamic_axes": axes}
        names = {"input_names": list(self.shapes), "output_names": ["output"]}
        torch.onnx.export(self.network, example, path, dynamo=self.uses_dynamo, verbose=False, **names, **free)
        return path

    def peer(self) -> Callable[..., Any]:
        for layer in self.network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        return self.network  # type: ignore[no-any-return]

    def exact(self, inputs: Sequence[Tensor]) -> Any:
        return copy.deepcopy(self.network).float()(*widened(inputs))

    def __str__(self) -> str:
        return ", ".join(f"{symbol} {size}" for symbol, size in self.sizes.items())


def widened(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [x.float() if x.is_floating_point() else x for x in inputs]


def library(name: str) -> Any:
    """Each takes seconds to import, so only the process that needs it does."""
    return importlib.import_module(name)


def classifier(build: Callable[[], Any], batch: int, side: int) -> Model:
    return Model(build, {"pixels": ["batch", 3, side, side]}, {"batch": batch})


def torchvision(name: str, batch: int, **settings: Any) -> Model:
    return classifier(lambda: library("torchvision.models").get_model(name, **settings), batch, 224)


def timm(name: str, batch: int, side: int = 224) -> Model:
    return classifier(lambda: library("timm").create_model(name), batch, side)


def transformer(name: str, config: str, **settings: Any) -> Callable[[], Any]:
    def build() -> Any:
        transformers = library("transformers")
        return getattr(transformers, name)(getattr(transformers, config)(**settings))

    return build


def text_model(build: Callable[[], Any], batch: int, length: int) -> Model:
    def call(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    shape = ["batch", "length"]
    return Model(build, {"ids": shape, "mask": shape}, {"batch": batch, "length": length}, call, uses_dynamo=True)


def decoder(name: str, hidden: int, inner: int, heads: int, key_heads: int, layers: int) -> Callable[[], Any]:
    return transformer(
        f"{name}Model", f"{name}Config", vocab_size=32000, hidden_size=hidden, intermediate_size=inner,
        num_attention_heads=heads, num_key_value_heads=key_heads, num_hidden_layers=layers, use_cache=False,
    )  # fmt: skip


def autoencoder() -> Any:
    """Stable Diffusion's."""
    return library("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )


MODELS = {
    "convnext": torchvision("convnext_tiny", 128),
    "mobilenet_v3": torchvision("mobilenet_v3_large", 256),
    "resnext": torchvision("resnext50_32x4d", 64),
    "regnet": torchvision("regnet_y_3_2gf", 64),
    "efficientnet_v2": torchvision("efficientnet_v2_s", 64),
    "shufflenet": torchvision("shufflenet_v2_x1_5", 256),
    "inception_v3": timm("inception_v3", 64, 299),
    "vgg": torchvision("vgg16_bn", 64),
    "mnasnet": torchvision("mnasnet1_3", 192),
    "googlenet": torchvision("googlenet", 128, init_weights=True, aux_logits=False),
    "lraspp": Model(
        lambda: library("torchvision.models").get_model("lraspp_mobilenet_v3_large", weights_backbone=None),
        {"pixels": ["batch", 3, 520, 520]},
        {"batch": 32},
        lambda model, pixels: model(pixels)["out"],
    ),
    "res2net": timm("res2net50_26w_4s", 64),
    "ghostnet": timm("ghostnet_100", 256),
    "beit": timm("beit_base_patch16_224", 48),
    "pvt": timm("pvt_v2_b1", 96),
    "vit": timm("vit_base_patch16_224", 64),
    "swin": timm("swin_tiny_patch4_window7_224", 64),
    "mobilevit": timm("mobilevit_s", 64, 256),
    "mixer": timm("mixer_b16_224", 64),
    "poolformer": timm("poolformer_s12", 128),
    "bert": text_model(transformer("BertModel", "BertConfig"), 32, 384),
    "distilbert": text_model(transformer("DistilBertModel", "DistilBertConfig"), 64, 200),
    "gpt2": text_model(transformer("GPT2Model", "GPT2Config", use_cache=False), 8, 1024),
    "llama": text_model(decoder("Llama", 2048, 5632, 16, 4, layers=6), 4, 2048),
    "qwen2": text_model(decoder("Qwen2", 896, 4864, 14, 2, layers=12), 8, 1000),
    "t5_encoder": text_model(transformer("T5EncoderModel", "T5Config"), 32, 512),
    "electra": text_model(transformer("ElectraModel", "ElectraConfig"), 96, 300),
    "gemma": text_model(decoder("Gemma", 2048, 8192, 8, 1, layers=4), 4, 1500),
    "phi": text_model(decoder("Phi", 2560, 10240, 32, 32, layers=4), 6, 768),
    "wav2vec2": Model(
        transformer("Wav2Vec2Model", "Wav2Vec2Config", num_hidden_layers=6),
        {"samples": ["batch", 160000]},
        {"batch": 12},
        lambda model, samples: model(samples).last_hidden_state,
        # The other exporter gives it inconsistent types.
        uses_dynamo=True,
    ),
    "whisper_encoder": Model(
        transformer("WhisperModel", "WhisperConfig"),
        {"features": ["batch", 80, 3000]},
        {"batch": 16},
        lambda model, features: model.encoder(features).last_hidden_state,
    ),
    "sd_decoder": Model(
        autoencoder,
        {"latents": ["batch", 4, "height", "width"]},
        {"batch": 1, "height": 64, "width": 64},
        lambda model, latents: model.decode(latents).sample,
    ),
    "sd_encoder": Model(
        autoencoder,
        {"pixels": ["batch", 3, "height", "width"]},
        {"batch": 2, "height": 512, "width": 384},
        lambda model, pixels: model.quant_conv(model.encoder(pixels)),
    ),
    "tiny_decoder": Model(
        lambda: library("diffusers").AutoencoderTiny(),
        {"latents": ["batch", 4, "height", "width"]},
        {"batch": 4, "height": 64, "width": 96},
        lambda model, latents: model.decoder(latents),
    ),
    "dit": Model(
        lambda: library("diffusers").DiTTransformer2DModel(num_layers=8),
        {"latents": ["batch", 4, 32, 32], "time": ["batch"], "labels": ["batch"]},
        {"batch": 32},
        lambda model, *inputs: model(*inputs).sample,
    ),
    "sd_unet": Model(
        lambda: library("diffusers").UNet2DConditionModel(cross_attention_dim=768),
        {"latents": ["batch", 4, "height", "width"], "time": ["batch"], "text": ["batch", 77, 768]},
        {"batch": 2, "height": 64, "width": 64},
        lambda model, *inputs: model(*inputs).sample,
    ),
    "ddpm_unet": Model(
        lambda: library("diffusers").UNet2DModel(block_out_channels=[128, 256, 256, 256], attention_head_dim=64),
        {"pixels": ["batch", 3, 32, 32], "time": ["batch"]},
        {"batch": 64},
        lambda model, *inputs: model(*inputs).sample,
    ),
}
for key, value in MODELS.items():
    value.name = f"models.{key}"
