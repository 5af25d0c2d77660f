"""Imports go one way: spu_kernels, then hal, then protocols. Only the first knows JAX."""

import ast
from pathlib import Path

import pytest

FORBIDDEN = {
    "protocols": {"hal", "spu_kernels", "jax", "jaxlib", "spu", "pickle"},
    "hal": {"spu_kernels", "jax", "jaxlib", "spu", "pickle"},
    "spu_kernels": {"pickle", "cloudpickle", "tests", "benchmarks"},
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_import_direction(package):
    paths = list((Path(__file__).parents[1] / package).rglob("*.py"))
    assert paths
    assert not [
        (path, name) for path in paths for name in imported_packages(path) if name in FORBIDDEN[package]
    ]
