# SPDX-License-Identifier: MIT
"""Write the model of onnxruntime_test.c: two dense layers, 64 -> 256 -> 64, for any batch."""

import sys

import numpy
import onnx
from onnx import helper, numpy_helper

random = numpy.random.default_rng(1)
weights = [numpy_helper.from_array(random.standard_normal(shape, "float32"), name)
           for name, shape in (("up", (64, 256)), ("down", (256, 64)))]
nodes = [helper.make_node("MatMul", ["x", "up"], ["wide"]),
         helper.make_node("Tanh", ["wide"], ["hidden"]),
         helper.make_node("MatMul", ["hidden", "down"], ["y"])]
x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 64]) for name in "xy")
onnx.save(helper.make_model(helper.make_graph(nodes, "dense", [x], [y], weights), ir_version=8,
                            opset_imports=[helper.make_opsetid("", 13)]), sys.argv[1])
