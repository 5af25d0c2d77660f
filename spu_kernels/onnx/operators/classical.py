"""The operators of ai.onnx.ml but for trees and SVMs. Each is lifted to ours, whose weights are inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from protocols.errors import UnsupportedError
from spu_kernels.onnx import limits
from spu_kernels.onnx.operators.layers import divided_by
from spu_kernels.onnx.table import CLASSICAL, OURS, Lifted, lift, operator

TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": jnp.asarray,
    "SOFTMAX": nn.softmax,
    "LOGISTIC": nn.sigmoid,
    "SOFTMAX_ZERO": lambda x: jnp.where(x == 0, 0, nn.softmax(jnp.where(x == 0, -jnp.inf, x))),
    "PROBIT": lambda x: np.float32(np.sqrt(2)) * lax.erf_inv(2 * x - 1),
}
Floats = Sequence[float]


def reals(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def rows(x: Array) -> Array:
    return jnp.atleast_2d(x).astype(np.float32)


def classes(numbers: Sequence[int], names: Sequence[str]) -> tuple[dict[str, Any], np.ndarray]:
    """Text cannot be a secret number, so names stay in the outline, and a class is its place among them."""
    return ({"classes": list(names)}, np.arange(len(names))) if names else ({}, np.array(numbers, np.int64))


def decided(
    scores: Array, labels: Array, post_transform: str, complement: Any = None, error: float = 0
) -> tuple[Array, Array]:
    """The best class and the transformed scores. A single score is the second class's.

    Scores tie if they are within the relative `error`, and then the first class wins.
    """
    if scores.shape[1] == 1 and len(labels) == 2:
        scores = jnp.concatenate([-scores if complement is None else complement - scores, scores], 1)
    if scores.shape[1] == 2:
        first, second = scores.T
        label = jnp.where(second > (first + abs(first * error) if error else first), labels[1], labels[0])
    else:
        ranks = scores + abs(scores * error) >= scores.max(1, keepdims=True) if error else scores
        label = jnp.take(labels, ranks.argmax(1), mode="clip")
    return label, TRANSFORMS[post_transform](scores)


@lift("Scaler")
def lift_scaler(*_: Any, offset: Floats = (0,), scale: Floats = (1,)) -> Lifted:
    """Fixed point would lose a small factor, so a power of two divides first. Floats round nothing by it."""
    divisors = 2.0 ** np.clip(1 - np.frexp(scale)[1], 0, 40)
    return "Scale", {}, [reals(offset), reals(divisors), reals(divisors * scale)]


@operator("Scale", domain=OURS)
def scale(x: Array, offset: Array, divisor: Array, factor: Array) -> Array:
    return (x.astype(np.float32) - offset) / divisor * factor


@lift("LinearRegressor")
def lift_regressor(
    *_: Any, coefficients: Floats, intercepts: Floats = (), targets: int = 1, post_transform: str = "NONE"
) -> Lifted:
    limits.LIFTED.require(targets, "a linear model")
    arrays = [reals(coefficients).reshape(targets, -1).T, reals(intercepts or np.zeros(targets, np.float32))]
    return "Regress", {"post_transform": post_transform}, arrays


@operator("Regress", domain=OURS, post_transform=TRANSFORMS)
def regress(x: Array, matrix: Array, intercepts: Array, post_transform: str) -> Array:
    return TRANSFORMS[post_transform](rows(x) @ matrix + intercepts)


@lift("LinearClassifier")
def lift_classifier(
    *_: Any,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Lifted:
    names, labels = classes(classlabels_ints, classlabels_strings)
    attributes, arrays = lift_regressor(
        coefficients=coefficients,
        intercepts=intercepts,
        targets=len(intercepts or labels),
        post_transform=post_transform,
    )[1:]
    return "Classify", attributes | names, [*arrays, labels]


@operator("Classify", domain=OURS, post_transform=TRANSFORMS)
def classify(
    x: Array, matrix: Array, intercepts: Array, labels: Array, post_transform: str, classes: Any = ()
) -> tuple[Array, Array]:
    return decided(rows(x) @ matrix + intercepts, labels, post_transform)


@lift("Binarizer")
def lift_binarizer(*_: Any, threshold: float = 0.0) -> Lifted:
    return "Binarize", {}, [reals(threshold)]


@operator("Binarize", domain=OURS)
def binarize(x: Array, threshold: Array) -> Array:
    return (x > threshold).astype(x.dtype)


@lift("Imputer")
def lift_imputer(
    *_: Any,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Lifted:
    if imputed_value_int64s:
        return "Impute", {}, [np.array(imputed_value_int64s), np.array(replaced_value_int64)]
    replaced = [] if np.isnan(replaced_value_float) else [reals(replaced_value_float)]
    return "Impute", {}, [reals(imputed_value_floats), *replaced]


@operator("Impute", domain=OURS)
def impute(x: Array, fills: Array, replaced: Array | None = None) -> Array:
    return jnp.where(jnp.isnan(x) if replaced is None else x == replaced, fills, x)


@lift("OneHotEncoder")
def lift_encoder(*_: Any, cats_int64s: Sequence[int] = (), cats_strings: Any = (), zeros: int = 1) -> Lifted:
    if cats_strings:
        raise UnsupportedError("a OneHotEncoder of text cannot run on secrets: give the categories numbers")
    return "Encode", {}, [np.array(cats_int64s)]


@operator("Encode", domain=OURS)
def encode(x: Array, categories: Array) -> Array:
    return (x.astype(categories.dtype)[..., None] == categories).astype(np.float32)


@lift("LabelEncoder")
def lift_mapping(*_: Any, opset: int = 4, **attributes: Any) -> Lifted:
    def listed(name: str) -> np.ndarray:
        for form, dtype in (("tensor", None), ("floats", np.float32), ("int64s", np.int64)):
            given = attributes.get(f"{name}_{form}")
            if given is not None and (array := np.asarray(given, dtype)).dtype.kind in "iuf":
                return array.ravel()
        raise UnsupportedError("a LabelEncoder of text cannot run on secrets: give the categories numbers")

    keys, values = listed("keys"), listed("values")
    name, usual = ("default_float", -0.0) if values.dtype.kind == "f" else ("default_int64", -1)
    default = np.ravel(attributes.get("default_tensor", attributes.get(name, usual))).astype(values.dtype)
    if len(keys) != len(values) or len(default) != 1:
        raise ValueError("a LabelEncoder needs a value for each key, and one default")
    # onnxruntime takes the first of equal keys, and finds a key that is NaN only from opset 4 on.
    keys, firsts = np.unique(keys, return_index=True)
    values = np.where(np.isnan(keys) & (opset < 4), default, values[firsts])
    return "Recode", {}, [keys, np.concatenate([default, values])]


@operator("Recode", domain=OURS)
def recode(x: Array, keys: Array, values: Array) -> Array:
    """The first value is for an x that is no key."""
    x = jnp.asarray(x)[..., None]
    matches = (x == keys) ^ (jnp.isnan(x) & jnp.isnan(keys))
    return jnp.take(values, (matches * np.arange(1, len(values), dtype=np.int32)).sum(-1), mode="clip")


@lift("ZipMap")
def lift_map(*_: Any, **_labels: Any) -> Lifted:
    return "Probabilities", {}, []


@operator("Probabilities", domain=OURS)
def probabilities(x: Array) -> Array:
    return x


_NORMS: dict[str, Callable[[Array], Array]] = {
    "MAX": lambda x: x.max(-1, keepdims=True),
    "L1": lambda x: abs(x).sum(-1, keepdims=True),
    "L2": lambda x: jnp.linalg.norm(x, axis=-1, keepdims=True),
}


@operator("Normalizer", domain=CLASSICAL, norm=_NORMS)
def normalize(x: Array, norm: str = "MAX") -> Array:
    return divided_by(x.astype(np.float32), _NORMS[norm](x.astype(np.float32)))


@operator("ArrayFeatureExtractor", domain=CLASSICAL)
def extract(x: Array, indices: Array) -> Array:
    return jnp.take(jnp.atleast_2d(x), jnp.ravel(indices), -1, mode="clip")


@operator("FeatureVectorizer", domain=CLASSICAL)
def vectorize(*xs: Array, inputdimensions: Sequence[int]) -> Array:
    parts = [rows(x).reshape(len(rows(x)), -1)[:, :size] for x, size in zip(xs, inputdimensions)]
    return jnp.hstack(
        [jnp.pad(x, [(0, 0), (0, size - x.shape[1])]) for x, size in zip(parts, inputdimensions)]
    )
