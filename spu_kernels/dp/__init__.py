"""Differential privacy, with noise that no party knows."""

from spu_kernels.dp.noise import gaussian, laplace

__all__ = ["gaussian", "laplace"]
