"""Every node test of every supported operator: in plain JAX to the test's own tolerance, and on secrets."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.onnx import page
from tests.onnx.cases import SUPPORTED, arrays, by_operator, is_refused


def in_the_clear(function, weights, inputs):
    return function(weights, *inputs)


def on_secrets(function, weights, inputs):
    marked = [sk.public(x) if name in function._static else x for name, x in zip(function._inputs, inputs)]
    return sk.secure(function, check=False)(weights, *marked)


def check(case, run, tmp_path, tolerance=None):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        function, weights = sk.onnx.load(path)
        for got, wanted in zip(run(function, weights, arrays(inputs)), arrays(outputs), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), case.name
            rtol, atol = tolerance or (case.rtol, case.atol)
            if jnp.issubdtype(wanted.dtype, jnp.floating):
                rtol = max(rtol, 2 * float(jnp.finfo(wanted.dtype).eps) * bool(tolerance))
                np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol, atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(got, wanted, case.name)


@pytest.mark.slow
@pytest.mark.parametrize("most", [3, pytest.param(1000, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("kind", SUPPORTED)
def test_operator(kind, most, tmp_path):
    """All its cases run in the clear, and at `most` so many of them on secrets."""
    cases = by_operator()[kind]
    with enable_x64(True):
        for index, case in enumerate(cases):
            if is_refused(case.name):
                with pytest.raises(sk.UnsupportedError):
                    check(case, in_the_clear, tmp_path)
                continue
            check(case, in_the_clear, tmp_path)
            if index % math.ceil(len(cases) / most) == 0:
                check(case, on_secrets, tmp_path, (2e-3, 1e-3))
    jax.clear_caches()


def test_the_page_is_current():
    assert page.PATH.read_text() == page.text(), "run python -m tests.onnx.page"
