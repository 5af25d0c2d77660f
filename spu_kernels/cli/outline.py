"""`outline`: write an ONNX model without its weights, for the other parties."""

import argparse
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError, needing_extra


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "outline", help="write an ONNX model without its weights, for the other parties"
    )
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument(
        "--output", metavar="FILE", type=Path, help="default: NAME.outline.onnx, beside the model"
    )
    parser.add_argument(
        "--depth", metavar="N", type=int, help="pad every tree to this depth, to hide their sizes"
    )
    parser.set_defaults(command=outline)


def outline(arguments: argparse.Namespace) -> None:
    with needing_extra("onnx"):
        from spu_kernels.onnx import outlining, reading

    model = reading.read(arguments.model)
    path = arguments.output or arguments.model.with_name(
        arguments.model.name.removesuffix(".onnx") + ".outline.onnx"
    )
    if path.exists() and path.samefile(arguments.model):
        raise ConfigError("--output would overwrite the model")
    written, weights = outlining.split(model, arguments.depth)
    try:
        path.write_bytes(written.SerializeToString(deterministic=True))
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    count = sum(each.size for each in weights.values())
    print(f"Wrote {path}, without {count:,} weights in {len(weights):,} arrays.")
    print(
        "It shows the operators, the shapes of the weights, the names of the inputs and outputs, and these:"
    )
    for line in outlining.describe(written) or ["nothing more"]:
        print(f"  {line}")
