"""`--shape` with axes left as they are, and for TFLite inputs that have no shape signature."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from helpers.caching import served, settled
from helpers.case import Const, data
from helpers.cli import nnkit_command
from helpers.feeding import echo, fed
from helpers.models.circle_nets import VALID, CircleNet
from helpers.models.onnx_nets import onnx_text

import nnkit


@pytest.fixture
def dynamic(saved):
    return saved(echo(data(1, 3, 2, 2), [None, 3, None, "width"]))


@pytest.mark.parametrize("shape", ["x=2,3,5,?", "2x?x5x?", "x:[2, 3, 5, -1]", "x=(2,None,5,None)"])
def test_an_axis_is_left_as_it_is(dynamic, tmp_path, shape):
    found = nnkit_command("inspect", dynamic, "--shape", shape, "--json").json
    assert found["outputs"][0]["shape"] == [2, 3, 5, "width"]
    assert nnkit_command("convert", dynamic, out := tmp_path / "o.onnx", "--shape", shape).code == 0
    assert nnkit.load(out).inputs[0].type_text == "float32[2,3,5,width]"


def test_the_axes_that_are_left_take_their_sizes_from_elsewhere(dynamic, saved, tmp_path):
    partly = ["--shape", "x=2,3,5,?"]
    assert fed(dynamic, saved(data(2, 3, 5, 9)), *partly)[0].shape == (2, 3, 5, 9)
    assert fed(dynamic, "--random", *partly, "--shape", "width=7")[0].shape == (2, 3, 5, 7)
    nnkit_command("run", dynamic, saved(data(1, 3, 5, 9)), *partly).fails(2, "[2,3,5,width]")
    nnkit_command("validate", dynamic, "--shape", "x=?,4,?,?").fails(2, "cannot be [?,4,?,?]")
    found = nnkit_command("bench", dynamic, *partly, "--runs", 1, "--json").json
    assert found["inputs"]["x"][:3] == [2, 3, 5]
    shapes, out = {"x": [2, None, 5, None]}, tmp_path / "o.tflite"
    assert nnkit.validate(dynamic, shapes=shapes).ok
    nnkit.convert(dynamic, out, shapes=shapes, inputs=[data(2, 3, 5, 4)], static=True)
    assert nnkit.load(out).inputs[0].shape == (2, 3, 5, 4)


def test_none_in_a_call_takes_the_models_or_the_arrays_size(dynamic):
    session, x = nnkit.Session(dynamic, "ref"), data(2, 3, 4, 5)
    assert (session.run([x.tobytes()], shapes=[(2, None, 4, 5)])[0] == x).all()
    assert (session.run([x], shapes=[(2, None, None, None)])[0] == x).all()
    with pytest.raises(nnkit.UsageError, match="raw bytes, which have no shape"):
        session.run([x.tobytes()], shapes=[(2, 3, 4, None)])


def stored_at_one_size():
    net = CircleNet()
    image, filters = net.operand(data(1, 6, 6, 2), name="x"), Const(data(3, 3, 3, 2))
    options = {"options": "Conv2DOptions", "padding": VALID, "strideH": 1, "strideW": 1}
    inner = net.tensor("float32", (1, 4, 4, 3))
    net.op("CONV_2D", image, filters, Const(data(3)), out=inner, **options)
    return net.serialized(net.op("TANH", inner, out=net.tensor("float32", (1, 4, 4, 3))))


FIXED, LARGER = stored_at_one_size(), data(2, 9, 6, 2)
RESIZE = ["--shape", "x=2,9,?,?", "--lenient"]


@pytest.fixture(scope="module")
def from_litert():
    net = Interpreter(model_content=FIXED)
    net.resize_tensor_input(0, LARGER.shape)
    net.allocate_tensors()
    net.set_tensor(0, LARGER)
    net.invoke()
    return net.get_tensor(net.get_output_details()[0]["index"])


def test_a_lenient_session_resizes_by_shapes(backend, from_litert):
    session = nnkit.Session(FIXED, backend, lenient=True)
    for inputs in ([LARGER], [LARGER.tobytes()]):
        (y,) = session.run(inputs, shapes={"x": LARGER.shape})
        np.testing.assert_allclose(y, from_litert, atol=1e-5)
    assert session.run([LARGER[:1, :6]])[0].shape == (1, 4, 4, 3)
    with pytest.raises(
        nnkit.UsageError, match="with lenient=True and shapes= the input is resized"
    ):
        nnkit.Session(FIXED, backend).run([LARGER])


def test_every_command_resizes(saved, tmp_path, from_litert):
    x, wanted, model = saved(LARGER), saved(from_litert), settled(saved(FIXED))
    for _ in range(2):  # the second from the cache
        assert nnkit_command("run", model, x, *RESIZE, "--expect", wanted).code == 0
    assert served(model, [LARGER[:1, :6]], lenient=True)[0][0].shape == (1, 4, 4, 3)
    assert fed(model, "--random", *RESIZE)[0].shape == from_litert.shape
    found = nnkit_command("inspect", model, *RESIZE, "--json").json
    assert found["outputs"][0]["shape"] == [2, 7, 4, 3] and found["macs"] == 2 * 7 * 4 * 3 * 18
    assert nnkit_command("validate", model, *RESIZE, "--strict").code == 0
    assert nnkit_command("validate", model, "--shape", "1,6,6,5", "--lenient").code == 1
    assert nnkit_command("bench", model, *RESIZE, "--runs", 1, "--json").json["inputs"] == {
        "x": [2, 9, 6, 2]
    }
    assert nnkit_command("compare", model, *RESIZE, "--with", model).code == 0
    for out in (tmp_path / "o.onnx", tmp_path / "o.tflite"):
        assert nnkit_command("convert", model, out, *RESIZE).code == 0
        assert nnkit.load(out).outputs[0].shape == (2, 7, 4, 3)
        assert nnkit_command("run", out, x, "--expect", wanted).code == 0


def test_the_refusal_says_how_to_resize_only_where_that_works(saved):
    model, x = saved(FIXED), saved(LARGER)
    for command in ("inspect", "validate", "bench", "compare"):
        nnkit_command(command, model, *RESIZE[:2]).fails(2, "with --lenient it is resized")
    nnkit_command("run", model, x).fails(2, "with --lenient and --shape the input is resized")
    nnkit_command("run", model, x, "--lenient").fails(2, "with --shape the input is resized")
    assert "lenient" not in nnkit_command("run", model, "--random", "--shape", "6,6,2").fails(2).err
    other = saved(onnx_text("g (float[1,6,6,2] x) => (y) { y = Tanh(x) }"))
    assert "resized" not in nnkit_command("run", other, x, *RESIZE).fails(2, "cannot be").err
