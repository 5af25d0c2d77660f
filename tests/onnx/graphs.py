"""Small models, written node by node. This needs no library but ONNX and onnxruntime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def node(kind, inputs, outputs="y", **attributes):
    """Names are apart by spaces, and `-` is an input that is left out."""
    names = [name.strip("-") for name in inputs.split()]
    return helper.make_node(kind, names, outputs.split(), **attributes)


def graph(nodes, inputs, constants=(), outputs="y", opset=18, functions=()):
    """`inputs` has an example of each, or its shape."""

    def declared(name, x):
        if isinstance(x, list):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, x)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)

    whole = helper.make_graph(
        nodes,
        "model",
        [declared(*each) for each in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in dict(constants).items()],
    )
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("ai.onnx.ml", 3), ("own", 1))]
    return helper.make_model(whole, opset_imports=opsets, ir_version=9, functions=functions)


def saved(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def reference(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    outputs = session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs)})
    return [np.float32([list(row.values()) for row in x]) if isinstance(x, list) else x for x in outputs]
