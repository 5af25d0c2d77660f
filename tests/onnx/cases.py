"""ONNX's own node tests, from the installed package, for the operators that are supported."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from spu_kernels.onnx import reading
from spu_kernels.onnx.table import LIFTS, OPERATORS, OURS

SUPPORTED = sorted(
    {kind for domain, kind in OPERATORS if domain != OURS} | {*LIFTS, "Constant", "ConstantOfShape"}
)

# By a part of their names: the tests whose models are refused with a clear error, and why.
REFUSED = {
    "_string": "text",
    "STRING": "text",
    "label_encoder_tensor": "text",
    "identity_sequence": "sequences",
    "identity_opt": "optional values",
    "FLOAT8E8M0": "float8_e8m0",
    "FLOAT6": "floats of six bits",
    "training_dropout_default": "Dropout in training mode",
    "training_dropout_mask": "Dropout in training mode",
}


def is_refused(name):
    return any(part in name for part in REFUSED) or name == "test_training_dropout"


@functools.cache
def by_operator():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    kinds = [[node.op_type for node in case.model.graph.node] for case in cases]
    return {
        kind: [case for case, own in zip(cases, kinds) if own == [kind] and "_expanded" not in case.name]
        for kind in SUPPORTED
    }


def arrays(values):
    return [reading.array_of(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]
