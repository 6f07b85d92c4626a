"""The workloads that Lockstep imports from PyTorch. As a program, it exports one of them.

python imported_models.py vit-tiny vit-tiny.pt2

A model imports only the library that it needs, since any other would add to the peer's memory.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from torch_models import Network
from torch_training import random_batch

VOCABULARY = 8192


def unet_stage(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv3d(inputs, outputs, kernel_size=3, padding=1, padding_mode="circular")
    return nn.Sequential(convolution, nn.GroupNorm(2, outputs), nn.SiLU())


class UNet3d(nn.Module):
    """Maps two periodic fields to two others, with one level below the full resolution."""

    def __init__(self, fields: int = 2, width: int = 16) -> None:
        super().__init__()
        self.down = unet_stage(fields, width)
        self.pool = nn.MaxPool3d(2)
        self.middle = unet_stage(width, 2 * width)
        self.up = nn.ConvTranspose3d(2 * width, width, kernel_size=2, stride=2)
        self.back = unet_stage(2 * width, width)
        self.out = nn.Conv3d(width, fields, kernel_size=1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down(x)
        coarse = self.middle(self.pool(fine))
        return self.out(self.back(torch.cat([fine, self.up(coarse)], dim=1)))


def timm_model(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


def small_llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def photo_classifier(timm_name: str) -> Network:
    return Network(partial(timm_model, timm_name), (3, 224, 224), 1000)


IMPORTED_NETWORKS = {
    "vit-tiny": photo_classifier("vit_tiny_patch16_224"),
    "convnext-atto": photo_classifier("convnext_atto"),
    "efficientnet-b0": photo_classifier("efficientnet_b0"),
    "unet3d-32": Network(UNet3d, (2, 32, 32, 32), classes=0),
    "llama-small": Network(small_llama, (256,), VOCABULARY),
}


def export(network: Network, path: Path) -> None:
    # With one example, the export would fix the batch's size.
    inputs, _ = random_batch(network, 2)
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(network.build().train(), (inputs,), dynamic_shapes=shapes)
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a model for train_app.")
    parser.add_argument("model", choices=IMPORTED_NETWORKS)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    export(IMPORTED_NETWORKS[options.model], options.file)


if __name__ == "__main__":
    main()
