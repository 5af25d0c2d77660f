"""Continue Alice's prompt with Bob's pretrained DistilGPT2. Neither sees what the other holds.

The embedding look-up and the choice of each token happen on shares too, so Bob learns only how many
tokens go in and come out. Needs the extra `pretrained`. See docs/pretrained.md.
"""

import argparse
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import spu_kernels as sk

MODEL = "distilbert/distilgpt2"
PROMPT = "The doctor told me that I should"
NEW_TOKENS = 8
BLOCKS, HEAD_WIDTH = 6, 64
LAYER_NORM_EPSILON = 1e-5

Layer = tuple[jax.Array, jax.Array]  # weight and bias
Cache = tuple[jax.Array, jax.Array]  # the keys and values so far, each (heads, tokens, head width)


def locate(model: str, file: str) -> str:
    return str(Path(model, file)) if Path(model).is_dir() else hf_hub_download(model, file)


def load_tokenizer(model: str = MODEL) -> CompiledTokenizer:
    return Tokenizer.from_file(locate(model, "tokenizer.json")).compile()


def encode(prompt: str = PROMPT, model: str = MODEL) -> np.ndarray:
    return np.array(load_tokenizer(model).encode(prompt).ids, np.int32)


def load_weights(model: str = MODEL) -> dict:
    """From a folder or from Hugging Face. Their owner folds each layer norm's scale into the next matrix."""
    stored = load_file(locate(model, "model.safetensors"))

    def layer(name: str) -> tuple[np.ndarray, np.ndarray]:
        return stored[f"transformer.{name}.weight"], stored[f"transformer.{name}.bias"]

    def folded(norm: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        (scale, shift), (matrix, bias) = layer(norm), layer(name)
        return scale[:, None] * matrix, shift @ matrix + bias

    def block(name: str) -> dict:
        return {
            "attend": folded(f"{name}.ln_1", f"{name}.attn.c_attn"),
            "mix": layer(f"{name}.attn.c_proj"),
            "widen": folded(f"{name}.ln_2", f"{name}.mlp.c_fc"),
            "narrow": layer(f"{name}.mlp.c_proj"),
        }

    return {
        "embeddings": stored["transformer.wte.weight"],
        "positions": stored["transformer.wpe.weight"],
        "blocks": [block(f"h.{index}") for index in range(BLOCKS)],
        "final_norm": layer("ln_f"),
    }


def dense(x: jax.Array, layer: Layer) -> jax.Array:
    matrix, bias = layer
    return x @ matrix + bias


def normalise(x: jax.Array) -> jax.Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)


def attention(x: jax.Array, block: dict, cache: Cache | None) -> tuple[jax.Array, Cache]:
    count = len(x)
    queries, keys, values = dense(x, block["attend"]).reshape(count, 3, -1, HEAD_WIDTH).transpose(1, 2, 0, 3)
    if cache is not None:
        keys, values = jnp.concatenate([cache[0], keys], axis=1), jnp.concatenate([cache[1], values], axis=1)
    scores = queries @ keys.transpose(0, 2, 1) / np.sqrt(HEAD_WIDTH)
    visible = np.tri(count, keys.shape[1], keys.shape[1] - count, dtype=bool)
    attended = jax.nn.softmax(jnp.where(visible, scores, -1e4)) @ values
    return dense(attended.transpose(1, 0, 2).reshape(x.shape), block["mix"]), (keys, values)


def next_token(tokens: jax.Array, start: int, weights: dict, caches: list) -> tuple[jax.Array, list[Cache]]:
    """Feed `tokens` in from position `start`; return the likeliest token to follow, and the longer caches."""
    x = weights["embeddings"][tokens] + weights["positions"][start : start + len(tokens)]
    extended = []
    for block, cache in zip(weights["blocks"], caches):
        attended, cache = attention(normalise(x), block, cache)
        extended.append(cache)
        x = x + attended
        x = x + dense(jax.nn.gelu(dense(normalise(x), block["widen"])), block["narrow"])
    scale, shift = weights["final_norm"]
    logits = weights["embeddings"] @ (normalise(x[-1]) * scale + shift)
    return jnp.argmax(logits, keepdims=True), extended


def generate(prompt: jax.Array, weights: dict, count: int = NEW_TOKENS) -> jax.Array:
    """Greedy decoding. The loop unrolls when traced, so the caches grow and yet every shape is static."""
    room = len(weights["positions"]) - count + 1
    if not 0 < len(prompt) <= room:
        raise ValueError(f"the prompt has {len(prompt)} tokens, and must have from 1 to {room}")
    pieces, start, caches = [prompt], 0, [None] * len(weights["blocks"])
    for _ in range(count):
        token, caches = next_token(pieces[-1], start, weights, caches)
        start += len(pieces[-1])
        pieces.append(token)
    return jnp.concatenate(pieces)[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT, help="Alice's text")
    parser.add_argument("--model", default=MODEL, help="Bob's weights: a Hugging Face name or a folder")
    parser.add_argument("--tokens", type=int, default=NEW_TOKENS, help="how many to generate")
    parser.add_argument("--numbers", choices=("float", "fixed"), default="float", help="fixed is quicker")
    parser.add_argument("--compare", action="store_true", help="Alice also runs the model in plain JAX")
    options = parser.parse_args()
    continuation = functools.partial(generate, count=options.tokens)

    with sk.session(numbers=options.numbers) as mpc:
        prompt = mpc.input("alice", lambda: encode(options.prompt, options.model))
        weights = mpc.input("bob", lambda: load_weights(options.model))
        began = time.perf_counter()
        tokens = mpc.reveal(mpc.run(continuation, prompt, weights), to="alice")
        if mpc.is_local("alice"):
            decode = load_tokenizer(options.model).decode
            print(f"secure:    {options.prompt + decode(tokens.tolist())!r}")
            rounds, size = mpc.traffic.rounds, mpc.traffic.bytes
            print(f"{time.perf_counter() - began:.1f} s with compilation; {rounds:,} rounds, {size:,} bytes")
            if options.compare:
                inputs = encode(options.prompt, options.model), load_weights(options.model)
                print(f"plain JAX: {options.prompt + decode(jax.jit(continuation)(*inputs).tolist())!r}")


if __name__ == "__main__":
    main()
