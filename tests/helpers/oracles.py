"""Run a model in its format's own runtime."""


def run(model, inputs):
    return litert(model, inputs) if model[4:8] == b"TFL3" else onnxruntime(model, inputs)


def onnxruntime(model, inputs):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: v for x, v in zip(session.get_inputs(), inputs, strict=True)})


def litert(model, *calls):
    """The outputs of the last of `calls`, from LiteRT's reference kernels.

    MediaPipe's custom convolution exists only among the default ones.
    """
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    custom = b"Convolution2DTransposeBias" in model
    kernels = OpResolverType.AUTO if custom else OpResolverType.BUILTIN_REF
    net = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    for detail, value in zip(net.get_input_details(), calls[0], strict=True):
        if -1 in detail["shape_signature"]:
            net.resize_tensor_input(detail["index"], value.shape, strict=True)
    net.allocate_tensors()
    for inputs in calls:
        for detail, value in zip(net.get_input_details(), inputs, strict=True):
            net.set_tensor(detail["index"], value)
        net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]
