"""Computes large matrix products of floats in blocks, and stays in blocks from one product to the next.

A block begins at a product. A later step takes it as it is if that leads on to another product, or to a sum,
a pool or a sign, which leave less to normalise. Any other step gets floats.

The pass only saves cost. It goes by a guess at how far a block has *sunk*: by how many bits its entries lie
below its bound. A wrong guess can cause a `PrecisionError`, but no wrong result.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from hal import Context
from spu_kernels.compiler.ir import PRODUCTS, Program
from spu_kernels.compiler.passes.blocks.plan import Plan
from spu_kernels.compiler.passes.blocks.rewriting import Rewriter


def keep_in_blocks(program: Program, context: Context, owned: Collection[Any]) -> Program:
    """`owned` are the arguments that an owner can align."""
    if program.primitives.isdisjoint(PRODUCTS) or not (context.settings.floating and context.protocol.wide):
        return program
    plan = Plan(program, context, owned)
    if not plan.steps:
        return program
    rewriter = Rewriter(program, plan.one_limb)
    for equation in reversed(program.equations):
        rewriter.take(equation, *plan.steps.get(next(iter(equation.outvars), None), (None, [])))
    return replace(program, equations=rewriter.equations[::-1], kinds=rewriter.kinds)
