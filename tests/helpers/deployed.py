"""Run a model as an application would: with its runtime's delegates and optimisations."""


def run_deployed(model, inputs):
    if model[4:8] != b"TFL3":
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        # Otherwise activations become uint8, and the products saturate on processors without VNNI.
        options.add_session_config_entry("session.qdqisint8allowed", "1")
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        return session.run(None, dict(zip(names, inputs, strict=True)))
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(model_content=model, num_threads=1)
    for detail, value in zip(net.get_input_details(), inputs, strict=True):
        net.resize_tensor_input(detail["index"], value.shape, strict=True)
    net.allocate_tensors()
    for detail, value in zip(net.get_input_details(), inputs, strict=True):
        net.set_tensor(detail["index"], value)
    net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]


def saved(model, folder):
    (folder / "source.onnx").write_bytes(model)
    return folder / "source.onnx"
