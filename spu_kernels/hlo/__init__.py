"""Reduction kernels. They are plain JAX: in the clear outside a secure run, and on shares inside one."""

from spu_kernels.hlo.reduction import reduce, tree_reduce
from spu_kernels.hlo.window import Window
from spu_kernels.hlo.window_reduction import argmax, reduce_window

__all__ = ["Window", "argmax", "reduce", "reduce_window", "tree_reduce"]
