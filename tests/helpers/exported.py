"""Export a case to another format, and open the result in that format's runtime."""

from dataclasses import replace

from ai_edge_litert.interpreter import Interpreter

from helpers.prepared import prepare
from nnkit.conversion.quantize.qdq_to_circle import to_quantized_tensors
from nnkit.formats.circle.exporter import encode_circle
from nnkit.graph.dims import unknown


def written(case, tflite=True):
    model = case.load()
    graph = to_quantized_tensors(prepare(model, channels_last=True))
    return replace(case, model=b"".join(encode_circle(graph, model, tflite=tflite).main))


def resized(case, inputs):
    """What LiteRT's default kernels give for inputs of any size."""
    net = Interpreter(model_content=case.model)
    for detail, x in zip(net.get_input_details(), inputs, strict=True):
        net.resize_tensor_input(detail["index"], x.shape, strict=True)
    net.allocate_tensors()
    for detail, x in zip(net.get_input_details(), inputs, strict=True):
        net.set_tensor(detail["index"], x)
    net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]


def with_dynamic_axes(case, *axes):
    """The model with these axes of its first input dynamic, and nothing known of the rest."""
    model = case.load()
    x = model.inputs[0]
    x.shape = tuple(unknown() if axis in axes else dim for axis, dim in enumerate(x.shape))
    for y in (y for node in model.graph.nodes for y in node.outputs):
        y.shape = None
    return model
