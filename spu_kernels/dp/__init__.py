"""Differential privacy, with noise that no party knows."""

from spu_kernels.dp.budget import Budget
from spu_kernels.dp.noise import gaussian, laplace
from spu_kernels.dp.training import aggregate, training_epsilon

__all__ = ["Budget", "aggregate", "gaussian", "laplace", "training_epsilon"]
