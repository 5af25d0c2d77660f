"""Which line of the user's program an equation comes from."""

import dis
import functools
import inspect
import itertools
import os
import sysconfig
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

import jax

from spu_kernels.compiler.jaxprs import CALLS

_CALLEE = "in a call of "
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (_PACKAGE, os.path.dirname(os.path.dirname(jax.__file__)), sysconfig.get_path("stdlib"))
)
_JAX = os.path.join(os.path.dirname(jax.__file__), "")


@functools.cache
def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def _user_frames(stack: Any) -> Iterator[tuple[CodeType, int]]:
    """From the innermost, as far as the function that was traced."""
    for code, instruction in zip(*stack.raw_frames()) if stack else ():
        if not is_library(code.co_filename):
            yield code, instruction
        elif code.co_name.startswith("trace_to_") and code.co_filename.startswith(_JAX):
            return


def user_line(equation: Any) -> tuple[str, int] | None:
    """None for the inside of a library's jitted function, whose trace may date from another caller."""
    stack = equation.source_info.traceback
    for code, instruction in _user_frames(stack):
        return code.co_filename, type(stack).code_addr2line(code, instruction)
    return None


def user_instruction(equation: Any) -> tuple[Any, ...]:
    """Two equations have the same only if the user's Python has come round to the same place."""
    return tuple((code, _position(code, at)) for code, at in _user_frames(equation.source_info.traceback))


def user_calls() -> tuple[tuple[str, int, Any], ...]:
    """The file, line and position of each of the user's calls that led here, from the innermost."""
    return tuple(
        (frame.f_code.co_filename, line, _position(frame.f_code, frame.f_lasti))
        for frame, line in traceback.walk_stack(inspect.currentframe())
        if not is_library(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith("<frozen")
    )


@functools.lru_cache(4096)
def _position(code: CodeType, instruction: int) -> Any:
    """From Python 3.11 on, a call's instruction moves when it is specialised, and its columns do not."""
    if not hasattr(code, "co_positions"):
        return instruction
    return next(itertools.islice(code.co_positions(), instruction // 2, None))


def called_from(call: Any, equation: Any) -> Any:
    """The source of an equation once its call is written out. A library's is known by the user's call."""
    outer, inner = call.source_info, equation.source_info
    scopes = [each for each in outer.name_stack.stack if not each.name.startswith(_CALLEE)]
    stack = type(outer.name_stack)((*scopes, *inner.name_stack.stack))
    if user_line(equation):
        return inner.replace(name_stack=stack)
    name = operation_of(call)
    return outer.replace(name_stack=stack.extend(_CALLEE + name) if name else stack)


def operation_of(equation: Any) -> str:
    """The name by which the user knows it. A call that has none of its own gives ""."""
    for scope in equation.source_info.name_stack.stack:
        if scope.name.startswith(_CALLEE):
            return scope.name.removeprefix(_CALLEE)
    name = equation.primitive.name
    return str(equation.params.get("name") or ("" if name in CALLS else name))


def failing_line(error: BaseException) -> tuple[str, int] | None:
    """The innermost line of the user's code on the way to an error."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((line for line in reversed(lines) if not is_library(line[0])), None)


def raised_in_library(error: BaseException) -> bool:
    """JAX strips its own frames from an error. What is left then ends at a call, not at a `raise`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_raise = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RAISE", "RERAISE"))
    is_complaint = isinstance(error, TypeError | ValueError | IndexError)
    return is_library(frame.f_code.co_filename) or (is_complaint and not is_raise)


def defining_line(function: Any) -> tuple[str, int]:
    """Where the user wrote a function or, if it is a library's, where they are calling it from."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and not is_library(code.co_filename):
        return code.co_filename, code.co_firstlineno
    callers = (
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe())
    )
    return next((caller for caller in callers if not is_library(caller[0])), ("", 0))


def jax_function(jaxpr: Any) -> str | None:
    """As "jax.name", the function that a closed jaxpr was traced from, if it is one of JAX's own."""
    origin = getattr(jaxpr.jaxpr.debug_info, "func_src_info", None) or ""
    name, _, place = origin.partition(" at ")
    return f"jax.{name.lstrip('_')}" if place.startswith(_JAX) else None
