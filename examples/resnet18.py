"""Classify Alice's photograph with Bob's pretrained ResNet-18. Neither sees what the other holds.

Needs the extra `pretrained`. See docs/pretrained.md.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import spu_kernels as sk

MODEL = "timm/resnet18.a1_in1k"
SIDE = 224
CHANNEL_MEAN, CHANNEL_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_NORM_EPSILON = 1e-5

Layer = tuple[jax.Array, jax.Array]  # weight and bias


def load_photograph(path: str | None = None) -> np.ndarray:
    with Image.open(path or str(files("sklearn.datasets.images") / "china.jpg")) as photograph:
        upright = ImageOps.exif_transpose(photograph).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (SIDE, SIDE))) / 255
    return ((pixels - CHANNEL_MEAN) / CHANNEL_DEVIATION).astype(np.float32)[None]


def load_weights(model: str = MODEL) -> dict:
    """From a folder or from Hugging Face. Their owner folds each batch norm into its convolution."""
    file = "model.safetensors"
    stored = load_file(Path(model, file) if Path(model).is_dir() else hf_hub_download(model, file))

    def folded(conv: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        kernel = stored[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
        return kernel, stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale

    def block(name: str) -> dict:
        layers = {
            "first": folded(f"{name}.conv1", f"{name}.bn1"),
            "second": folded(f"{name}.conv2", f"{name}.bn2"),
        }
        if f"{name}.downsample.0.weight" in stored:
            layers["downsample"] = folded(f"{name}.downsample.0", f"{name}.downsample.1")
        return layers

    return {
        "stem": folded("conv1", "bn1"),
        "blocks": [block(f"layer{stage}.{index}") for stage in (1, 2, 3, 4) for index in (0, 1)],
        "head": (stored["fc.weight"].T, stored["fc.bias"]),
    }


def convolve(x: jax.Array, layer: Layer, stride: int) -> jax.Array:
    kernel, bias = layer
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout) + bias


def residual_block(x: jax.Array, block: dict) -> jax.Array:
    stride = 2 if "downsample" in block else 1
    shortcut = convolve(x, block["downsample"], stride) if "downsample" in block else x
    x = jax.nn.relu(convolve(x, block["first"], stride))
    return jax.nn.relu(convolve(x, block["second"], 1) + shortcut)


def top_five(image: jax.Array, weights: dict) -> tuple[jax.Array, jax.Array]:
    """The five likeliest ImageNet classes, and their probabilities."""
    x = convolve(image, weights["stem"], 2)
    # ReLU commutes with max-pooling, and afterwards has a quarter as many values to compare.
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = jax.nn.relu(x)
    for block in weights["blocks"]:
        x = residual_block(x, block)
    matrix, bias = weights["head"]
    logits = x[0].mean(axis=(0, 1)) @ matrix + bias
    best, classes = lax.top_k(logits, 5)
    return classes, jnp.exp(best - best[0]) / jnp.exp(logits - best[0]).sum()


def describe(classes: np.ndarray, probabilities: np.ndarray) -> str:
    return ", ".join(f"class {index} ({chance:.1%})" for index, chance in zip(classes, probabilities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="Alice's image (default: scikit-learn's china.jpg)")
    parser.add_argument("--model", default=MODEL, help="Bob's weights: a Hugging Face name or a folder")
    parser.add_argument("--numbers", choices=("float", "fixed"), default="float", help="fixed is quicker")
    parser.add_argument("--compare", action="store_true", help="Alice also runs the model in plain JAX")
    options = parser.parse_args()

    with sk.session(numbers=options.numbers) as mpc:
        image = mpc.input("alice", lambda: load_photograph(options.photograph))
        weights = mpc.input("bob", lambda: load_weights(options.model))
        began = time.perf_counter()
        answer = mpc.reveal(mpc.run(top_five, image, weights), to="alice")
        if mpc.is_local("alice"):
            print(f"secure:    {describe(*answer)}")
            rounds, size = mpc.traffic.rounds, mpc.traffic.bytes
            print(f"{time.perf_counter() - began:.1f} s with compilation; {rounds:,} rounds, {size:,} bytes")
            if options.compare:
                plain = jax.jit(top_five)(load_photograph(options.photograph), load_weights(options.model))
                print(f"plain JAX: {describe(*plain)}")


if __name__ == "__main__":
    main()
