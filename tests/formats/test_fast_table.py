"""The quicker reader of Circle's tables finds what the bindings find by themselves."""

import struct

import flatbuffers
import pytest

from nnkit.formats.circle.fast_table import TABLE_LISTS, read_list, read_root
from nnkit.formats.circle.schema import bindings


def new(kind, **fields):
    table = getattr(getattr(bindings, kind), f"{kind}T")()
    vars(table).update(fields)
    return table


def model_with_every_list():
    tensors = [new("Tensor", name=f"t{i}", shape=[2, -1, i], isVariable=i == 1) for i in range(3)]
    graph = new("SubGraph", tensors=tensors, operators=[new("Operator", inputs=[0, -1])])
    ends = {"inputs": [new("TensorMap")], "outputs": [new("TensorMap"), new("TensorMap")]}
    model = new(
        "Model",
        operatorCodes=[new("OperatorCode")],
        subgraphs=[graph],
        buffers=[new("Buffer"), new("Buffer", data=[1, 255])],
        metadata=[new("Metadata")],
        signatureDefs=[new("SignatureDef", **ends)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder))
    return memoryview(builder.Output())


@pytest.mark.parametrize(("owner", "field"), TABLE_LISTS)
def test_a_list_has_the_tables_that_the_bindings_find(owner, field):
    parent = read_root(model_with_every_list())
    if owner != "Model":
        (parent,) = read_list(parent, {"SubGraph": "Subgraphs"}.get(owner, "SignatureDefs"))
    expected = [getattr(parent, field)(i) for i in range(getattr(parent, f"{field}Length")())]
    found = read_list(parent, field)
    assert found and [(type(x), x._tab.Pos) for x in found] == [
        (type(x), x._tab.Pos) for x in expected
    ]


def test_fields_are_read_and_absent_ones_have_their_defaults():
    root = read_root(model_with_every_list())
    tensor = read_list(root.Subgraphs(0), "Tensors")[1]
    assert (tensor.Name(), tensor.ShapeAsNumpy().tolist()) == (b"t1", [2, -1, 1])
    assert tensor.IsVariable() is True and tensor.Buffer() == 0 and tensor.Quantization() is None
    assert read_list(root, "Buffers")[1].DataAsNumpy().tolist() == [1, 255]


def test_a_list_of_fields_before_the_data_is_not_read_from_its_end():
    with pytest.raises(ValueError, match="before the data"):
        read_root(memoryview(struct.pack("<Iiq", 4, 8, 0)))
