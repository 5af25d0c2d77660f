"""Support vector machines. The vectors are padded in number, and do not show which class each is of."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from protocols.errors import UnsupportedError
from spu_kernels.hlo.primitives import floating
from spu_kernels.onnx import limits
from spu_kernels.onnx.operators.classical import TRANSFORMS, Floats, classes, reals, rows
from spu_kernels.onnx.table import OURS, Lifted, lift, operator, rounded_up

_KERNELS = "LINEAR", "POLY", "SIGMOID", "RBF", "DIRECT_RBF"
_RADIUS = 16  # in widths of the kernel: within it, |x|^2 - 2xv + |v|^2 cancels few enough digits
_LEAST_CHANCE, _TOLERANCE = 1e-7, 0.005  # of LIBSVM


def _lifted(
    vectors: np.ndarray, coefficients: np.ndarray, rho: Any, kernel: str, parameters: Floats
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """For `_scores`, from vectors [vector, feature] and coefficients [vector, score]."""
    if kernel == "LINEAR":
        return {"kernel": kernel}, [reals(rho), reals(vectors.T @ coefficients)]
    gamma, shift, degree = parameters or (0, 0, 0)
    if gamma < 0:
        raise UnsupportedError("a support vector machine cannot have a negative gamma")
    # A width in place of gamma, which on unscaled data is too small for fixed point.
    width, attributes = reals(gamma**-0.5 if gamma else np.inf), dict[str, Any](kernel=kernel)
    padding = (0, rounded_up(len(vectors)) - len(vectors)), (0, 0)
    vectors, coefficients = np.pad(vectors, padding, "wrap"), np.pad(coefficients, padding)
    if kernel == "RBF":
        centre = reals(np.median(vectors, 0))
        near = (vectors - centre) / width
        norms = np.square(near).sum(1)
        if norms.max() <= _RADIUS**2:
            arrays = [centre, np.vstack([2 * near.T, -np.ones_like(norms), -norms])]
        else:
            attributes, arrays = {"kernel": "DIRECT_RBF"}, [vectors]
    else:
        attributes |= {"degree": float(degree)} if kernel == "POLY" else {}
        arrays = [np.vstack([vectors.T / width, np.full(len(vectors), shift)])]
    return attributes, list(map(reals, (rho, coefficients, width, *arrays)))


def _scores(x: Array, rho: Array, coefficients: Array, *arrays: Array, kernel: str, degree: float) -> Array:
    return (x if kernel == "LINEAR" else _similarities(x, kernel, degree, *arrays)) @ coefficients + rho


def _similarities(x: Array, kernel: str, degree: float, width: Array, *arrays: Array) -> Array:
    """[row, vector]"""
    ones = jnp.ones((len(x), 1), x.dtype)
    if kernel == "DIRECT_RBF":
        return jnp.exp(-jnp.square((x[:, None] - arrays[0]) / width).sum(2))
    if kernel == "RBF":
        centre, matrix = arrays
        near = (x - centre) / width
        # Far from all the vectors the norm alone gives zero, and an infinity must not meet another.
        bounded = jnp.where(abs(near) > 2 * _RADIUS, 0, near)
        return jnp.exp(jnp.hstack([bounded, jnp.square(near).sum(1, keepdims=True), ones]) @ matrix)
    products = jnp.hstack([x / width, ones]) @ arrays[0]
    if kernel == "SIGMOID":
        return jnp.tanh(products)
    return products ** (int(degree) if degree in range(64) else degree)


def _vectors(numbers: Floats, count: int) -> np.ndarray:
    return np.asarray(numbers, np.float64).reshape(count, -1)


@lift("SVMRegressor")
def lift_regressor(
    *_: Any,
    coefficients: Floats,
    rho: Floats,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    n_supports: int = 0,
    support_vectors: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Lifted:
    if post_transform != "NONE":
        raise UnsupportedError(f"an SVMRegressor cannot have the post_transform {post_transform!r}")
    if n_supports:
        vectors, weights = _vectors(support_vectors, n_supports), _vectors(coefficients, n_supports)
    else:
        vectors, weights, kernel_type = _vectors(coefficients, 1), np.ones((1, 1)), "LINEAR"
    attributes, arrays = _lifted(vectors, weights, rho[:1], kernel_type, kernel_params)
    return "Machine", attributes | {"gives_sign": int(bool(one_class))}, arrays


@operator("Machine", domain=OURS, kernel=_KERNELS)
def regress(x: Array, *arrays: Array, kernel: str, gives_sign: int, degree: float = 1) -> Array:
    scores = _scores(rows(x), *arrays, kernel=kernel, degree=degree)
    return jnp.where(scores > 0, np.float32(1), np.float32(-1)) if gives_sign else scores


@lift("SVMClassifier")
def lift_classifier(
    *_: Any,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    vectors_per_class: Sequence[int] = (),
    support_vectors: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> Lifted:
    """There is a score for each pair of classes, which is positive if the first of them wins."""
    names, labels = classes(classlabels_ints, classlabels_strings)
    if not sum(vectors_per_class):
        raise UnsupportedError("an SVMClassifier needs support vectors: export it as a LinearClassifier")
    if len(labels) == 2 and not prob_a and post_transform != "NONE":
        raise UnsupportedError(
            f"an SVMClassifier of two classes cannot have the post_transform {post_transform!r}"
        )
    if not len(vectors_per_class) == len(labels) > 1 or min(vectors_per_class) < 0:
        raise ValueError("an SVMClassifier needs two classes or more, and a count of vectors for each")
    vectors, count = _vectors(support_vectors, sum(vectors_per_class)), len(labels) * (len(labels) - 1) // 2
    limits.LIFTED.require(count * max(vectors.shape), "a support vector machine")
    given, weights = _vectors(coefficients, len(labels) - 1), np.zeros((len(vectors), count))
    spans = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *vectors_per_class]))]
    for pair, (first, second) in enumerate(itertools.combinations(range(len(labels)), 2)):
        weights[spans[first], pair] = given[second - 1, spans[first]]
        weights[spans[second], pair] = given[first, spans[second]]
    attributes, arrays = _lifted(vectors, weights, _vectors(rho, count)[:, 0], kernel_type, kernel_params)
    curves = reals([prob_a, prob_b]).reshape(2, count if prob_a else 0)
    return (
        "MachineClassify",
        attributes | names | {"post_transform": post_transform},
        [labels, curves, *arrays],
    )


@operator("MachineClassify", domain=OURS, kernel=_KERNELS, post_transform=TRANSFORMS)
def classify(
    x: Array,
    labels: Array,
    curves: Array,
    *arrays: Array,
    kernel: str,
    post_transform: str,
    degree: float = 1,
    classes: Any = (),
) -> tuple[Array, Array]:
    """The class with the most wins; and the scores, or probabilities if there are `curves` for those."""
    scores, count = _scores(rows(x), *arrays, kernel=kernel, degree=degree), len(labels)
    limits.CONSTANTS.require(count**3, "a support vector machine")
    first, second = (np.eye(count, dtype=np.int32)[each] for each in np.triu_indices(count, 1))
    if count == 2:
        label = jnp.where(scores[:, 0] > 0, labels[0], labels[1])
    else:
        wins = (scores > 0).astype(np.int32) @ (first - second) + second.sum(0, dtype=np.int32)
        label = jnp.take(labels, wins.argmax(1), mode="clip")
    if curves.size:
        scores = _coupled(floating(scores * curves[0] + curves[1]), count)
    elif count == 2:
        scores = jnp.hstack([-scores, scores])
    return label, TRANSFORMS[post_transform](scores)


def _coupled(logits: Array, count: int) -> Array:
    """[row, class], from the log odds [row, pair] that the second of each pair beats the first.

    This is the second method of Wu, Lin and Weng (JMLR 2004), which minimises pQp one class at a time. LIBSVM
    stops up to 0.005 short of the minimum, so its answer is picked from among a fixed number of sweeps.
    """
    pairs, is_own = np.zeros((count, count), int), np.eye(count, dtype=bool)
    firsts, seconds = np.triu_indices(count, 1)
    pairs[firsts, seconds], pairs[seconds, firsts] = np.arange(2 * len(firsts)).reshape(2, -1)
    chances = jnp.clip(nn.sigmoid(jnp.hstack([-logits, logits])), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    beats, loses = (jnp.where(is_own, 0, chances[:, each]) for each in (pairs, pairs.T))
    diagonal = jnp.square(loses).sum(2)
    q = jnp.where(is_own, diagonal[:, None], -beats * loses)
    # For each class, two quadratic forms: its next probability and the sum of them all, both times q[i, i].
    others = ~is_own[:, None, :, None]
    own = q - jnp.where(others, jnp.moveaxis(q, 1, 0)[..., None], 0)
    forms = jnp.stack([own, own + jnp.where(others, diagonal.T[:, :, None, None], 0)], 1)

    def step(p: Array, given: Any) -> tuple[Array, None]:
        form, factor, is_changed = given
        changed, total = (form * (p[:, :, None] * p[:, None])).sum((2, 3))[..., None]
        return jnp.where(is_changed, changed, p * factor[:, None]) / total, None

    def sweep(p: Array, _: None) -> tuple[Array, Array]:
        return lax.scan(step, p, (forms, diagonal.T, is_own))[0], p

    start = jnp.full((len(logits), count), 1 / count, logits.dtype)
    last, tries = lax.scan(sweep, start, None, 2 if count == 2 else 2 + (count - 1).bit_length())
    slopes = (q * tries[:, :, None]).sum(3)
    means = (q * (tries[..., None] * tries[:, :, None])).sum((2, 3))[..., None]
    goes_on = (abs(slopes - means) >= _TOLERANCE / count).any(2, keepdims=True)
    for p, is_unfinished in zip(tries[::-1], goes_on[::-1]):
        last = jnp.where(is_unfinished, last, p)
    return last
