"""Export a case to another format, and open the result in that format's runtime."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nnkit
from helpers.case import Case, assert_same
from helpers.prepared import prepare
from nnkit.conversion.quantize.qdq_to_circle import to_quantized_tensors
from nnkit.formats.circle.exporter import encode_circle
from nnkit.formats.onnx.exporter import encode_onnx
from nnkit.graph.dims import unknown


def written(case, tflite=True):
    model = case.load()
    graph = to_quantized_tensors(prepare(model, channels_last=True))
    return replace(case, model=b"".join(encode_circle(graph, model, tflite=tflite).main))


def rebuilt(model, target, **options):
    """The bytes of a loaded model, exported to "tflite" or "onnx"."""
    graph = prepare(model, channels_last=target == "tflite")
    if target == "tflite":
        return b"".join(encode_circle(to_quantized_tensors(graph), model, tflite=True).main)
    return b"".join(encode_onnx(graph, model, name="net.onnx", **options).main)


def assert_follows(model, target, calls, **options):
    """The written file gives what nnkit's reference does for the source, in each call."""
    source = Case(model, []).load() if isinstance(model, bytes) else model
    content, session = rebuilt(source, target, **options), nnkit.Session(source, "ref")
    for inputs in calls:
        session.reset()
        expected = session.run(inputs)
        for found in on_every_kernel_set(content, inputs):
            assert_same(found, expected)


def resized(case, inputs):
    """What LiteRT's default kernels give for inputs of any size."""
    return _in_litert(case.model, inputs, OpResolverType.AUTO)


def on_every_kernel_set(content, inputs):
    """The outputs with XNNPACK and without, or with onnxruntime's optimiser and without."""
    if content[4:8] == b"TFL3":
        kinds = OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return [_in_litert(content, inputs, kind) for kind in kinds]
    levels = ort.GraphOptimizationLevel.ORT_ENABLE_ALL, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return [_in_onnxruntime(content, inputs, level) for level in levels]


def _in_litert(content, inputs, kernels):
    net = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for detail, x in zip(net.get_input_details(), inputs, strict=True):
        net.resize_tensor_input(detail["index"], np.int32(x.shape), strict=True)
    net.allocate_tensors()
    for detail, x in zip(net.get_input_details(), inputs, strict=True):
        net.set_tensor(detail["index"], x)
    net.invoke()
    return [
        net.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in net.get_output_details()
    ]


def _in_onnxruntime(content, inputs, level):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = level
    session = ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: v for x, v in zip(session.get_inputs(), inputs, strict=True)})


def with_dynamic_axes(case, *axes):
    """The model with these axes of its first input dynamic, and nothing known of the rest."""
    model = case.load()
    x = model.inputs[0]
    x.shape = tuple(unknown() if axis in axes else dim for axis, dim in enumerate(x.shape))
    for y in (y for node in model.graph.nodes for y in node.outputs):
        y.shape = None
    return model
