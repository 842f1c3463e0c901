"""Plans and weights in the disk cache: served when they are right, and never when they are not."""

import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.caching import integer_floats, is_loaded, layer, served, settled
from helpers.case import Const, assert_same, data
from helpers.cli import nnkit_command
from helpers.models.circle_nets import TANH, CircleNet
from helpers.models.circle_state import counter
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

import nnkit
from nnkit.kernels.cpu import cc, libraries
from nnkit.kernels.device import Device
from nnkit.kernels.opencl import choice
from nnkit.runtime.cache import model_cache, weight_store
from nnkit.support import disk_cache, disk_cache_eviction, fingerprint

W, X = integer_floats(600, 600), integer_floats(2, 600, seed=1)  # too large to be read whole


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """It has no kernels, but this process keeps those that it has loaded."""
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def model(saved):
    """A model that the cache has seen."""
    path = settled(saved(layer(W), "layer.onnx"))
    assert_served(path, [X], [X @ W], False)
    return path


def assert_served(path, inputs, expected, from_cache=True, **options):
    outputs, was_cached = served(path, inputs, **options)
    assert_same(outputs, expected)
    assert was_cached == from_cache


def cached(pattern):
    return sorted(disk_cache.folder().glob(f"model-*/{pattern}"))


def overwrite(path, position, new):
    """In place, and with the time of change put back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(position)
        file.write(new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def spoil_a_weight(path):
    """Returns the weights as they then are."""
    changed = W.copy()
    changed[5, :4] = 100
    overwrite(path, path.read_bytes().index(W[5].tobytes()), changed[5, :4].tobytes())
    return changed


def test_a_plan_serves_other_sizes_and_a_second_one_shares_its_weights(model):
    weights = cached("*.weights")
    rows = np.repeat(X, 2, 0)
    assert_served(model, [rows], [rows @ W])
    assert_served(model, [X[:1]], [X[:1] @ W], False)  # one row has a kernel of its own
    assert_served(model, [X[:1]], [X[:1] @ W])
    assert len(cached("*.plan")) == 2 and cached("*.weights") == weights


def test_the_interface_and_its_refusals_need_no_model(model):
    session = nnkit.Session(model)
    assert [x.type_text for x in session.interface.inputs] == ["float32[rows,600]"]
    with pytest.raises(nnkit.UsageError, match="axis 1 must be 600"):
        session.run([X[:, :5]])
    room = np.empty((2, 600), "float32")
    session.run({"x": X.tobytes()}, shapes=[(2, 600)], out=[room])
    assert (room == X @ W).all() and not is_loaded(session)
    assert session.model.path == model and len(session.model.graph.nodes) == 1


@pytest.mark.parametrize("options", [{"threads": 61}, {"lenient": True}])
def test_other_options_get_other_plans(model, options):
    assert_served(model, [X], [X @ W], False, **options)
    assert_served(model, [X], [X @ W], **options)
    assert_served(model, [X], [X @ W])


def test_cl_has_stored_plans_of_its_own(model, opencl):
    for from_cache in (False, True):
        assert_served(model, [X], [X @ W], from_cache, backend="cl")
    assert_served(model, [X], [X @ W])
    assert len(cached("*.plan")) == 2


@pytest.mark.parametrize("change", ["driver", "schedules", "compute units"])
def test_another_opencl_device_gets_other_plans(model, opencl, monkeypatch, change):
    assert_served(model, [X], [X @ W], False, backend="cl")
    found, options = choice.choose_device(None), {}
    if change == "driver":
        monkeypatch.setattr(choice, "find_devices", lambda: [replace(found, version="later")])
    elif change == "schedules":
        monkeypatch.setenv("NNKIT_CL_SCHEDULES", "gpu" if found.kind == "cpu" else "cpu")
    elif nnkit.Session(model, "cl", threads=1).threads < nnkit.Session(model, "cl").threads:
        options = {"threads": 1}
    else:
        pytest.skip("the device cannot be divided")
    for from_cache in (False, True):
        assert_served(model, [X], [X @ W], from_cache, backend="cl", **options)


def test_a_stored_plan_compiles_the_kernels_that_the_cache_has_lost(model, monkeypatch):
    monkeypatch.setattr(libraries, "_addresses", {})
    monkeypatch.setattr(libraries, "_cached_library", lambda key: None)
    assert_served(model, [X], [X @ W])


def test_other_code_gets_other_plans(model, monkeypatch):
    monkeypatch.setattr(model_cache, "code_fingerprint", lambda: "a later release")
    assert_served(model, [X], [X @ W], False)
    assert len(cached("*.weights")) == 1


def test_the_fingerprint_of_the_code_follows_its_files(tmp_path, monkeypatch):
    (kernel := tmp_path / "kernels/source/body.cl").parent.mkdir(parents=True)
    monkeypatch.setattr(fingerprint, "__file__", str(tmp_path / "support/fingerprint.py"))
    kernel.write_text("one")
    before = fingerprint.code_fingerprint.__wrapped__()
    assert settled(kernel) and fingerprint.code_fingerprint.__wrapped__() == before
    kernel.write_text("two")
    assert fingerprint.code_fingerprint.__wrapped__() != before


def test_a_compiler_that_appears_earlier_on_the_path_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(cc, "_find", cc._find.__wrapped__)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    program = cc.find_compiler().command[0]
    (tmp_path / "cc").write_text(f'#!/bin/sh\nexec {program} "$@"\n')
    assert cc.find_compiler().command[0] == program
    (tmp_path / "cc").chmod(0o700)
    assert cc.find_compiler().command[0] == str(tmp_path / "cc")


def test_another_processor_gets_its_own_code(model, monkeypatch):
    monkeypatch.setattr(cc, "_find", cc._find.__wrapped__)
    real = cc.find_compiler()
    other = cc.Compiler(real.command, real.macros + "#define __NEW_VECTORS__ 1\n")
    monkeypatch.setattr(cc, "_probe", lambda *_: other)
    assert cc.find_compiler().identity == real.identity
    monkeypatch.setattr(cc.system, "processor_identity", lambda: "flags: new_vectors")
    assert cc.find_compiler() is other and other.identity != real.identity
    assert_served(model, [X], [X @ W])  # by the same plan, as the vectors are the same
    assert other.identity in {identity for _, identity in libraries._addresses}


def test_other_vectors_get_other_plans(model, monkeypatch):
    own = cc.find_compiler().vectors
    other = own._replace(registers=16 if own.registers == 32 else 32)
    monkeypatch.setattr(cc.Compiler, "vectors", other)
    assert_served(model, [X], [X @ W], False)


def test_an_edit_that_keeps_the_size_and_the_time(model):
    changed = spoil_a_weight(model)
    assert_served(settled(model), [X], [X @ changed], False)
    assert_served(model, [X], [X @ changed])
    assert len(cached("*.weights")) == 1


def test_an_edit_on_a_file_system_whose_times_are_fixed(saved, monkeypatch):
    monkeypatch.setattr(fingerprint, "status_fingerprint", lambda status: (1, status.st_size, 0, 0))
    for seed in range(2):
        weights = integer_floats(600, 600, seed=seed)
        assert_served(saved(layer(weights), "net.onnx"), [X], [X @ weights], False)


def test_a_file_younger_than_the_clocks_tick_is_not_cached(saved, monkeypatch):
    monkeypatch.setattr(fingerprint, "FINE_TICK", 10**12)
    monkeypatch.setattr(fingerprint, "COARSE_TICK", 10**12)
    assert_served(saved(layer(W)), [X], [X @ W], False)
    assert not cached("*")


def test_external_data_that_is_edited_or_linked_elsewhere(tmp_path):
    path, link = tmp_path / "net.onnx", tmp_path / "weights"
    onnx.save(layer(W), path, save_as_external_data=True, location=link.name)
    link.rename(tmp_path / "first")
    link.symlink_to("first")
    (tmp_path / "second").write_bytes((2 * W).tobytes())
    for from_cache in (False, True):
        assert_served(settled(path), [X], [X @ W], from_cache)
    session, changed = nnkit.Session(path), spoil_a_weight(tmp_path / "first")
    with pytest.raises(nnkit.UsageError, match="has changed since the model was opened"):
        session.run([X[:1]])
    assert_served(settled(path), [X], [X @ changed], False)
    link.unlink()
    link.symlink_to("second")
    assert_served(path, [X], [X @ W * 2], False)


def test_external_data_that_only_a_function_reads(tmp_path):
    text = """net (float[2] x) => (y) { y = local.scale(x) }
        <domain: "local", opset_import: ["": 21]> scale (x) => (y) {
            factors = Constant<value = float[2] {0, 0}>()
            y = Mul(x, factors)
        }"""
    proto, path = onnx.load_from_string(onnx_text(text).model), tmp_path / "net.onnx"
    factors = proto.functions[0].node[0].attribute[0].t
    factors.ClearField("float_data")
    factors.data_location = onnx.TensorProto.EXTERNAL
    factors.external_data.add(key="location", value="factors")
    path.write_bytes(proto.SerializeToString())
    for values in (np.float32([1, 2]), np.float32([3, 4])):
        (tmp_path / "factors").write_bytes(values.tobytes())
        assert_served(settled(path), [np.ones(2, "float32")], [values], False)


def test_a_package_whose_manifest_names_another_model(tmp_path):
    (manifest := tmp_path / "package/metadata/MANIFEST").parent.mkdir(parents=True)
    x = np.float32([-1, 2])
    for op in ("NEG", "ABS"):
        net = CircleNet()
        (tmp_path / "package" / op).write_bytes(net.case(net.op(op, x)).model)
    for op, expected in (("NEG", -x), ("ABS", abs(x))):
        manifest.write_text(f'{{"models": ["{op}"]}}')
        for from_cache in (False, True):
            assert_served(settled(tmp_path / "package"), [x], [expected], from_cache)


def test_a_session_keeps_its_model_when_the_file_is_replaced(model, saved):
    session = nnkit.Session(model)
    saved(layer(-W)).replace(model)
    assert_same(session.run([X[:1]]), [X[:1] @ W])
    assert_served(settled(model), [X[:1]], [X[:1] @ -W], False)


def test_a_mapped_file_that_is_written_into_under_a_session(model):
    session = nnkit.Session(model)
    model.write_bytes(layer(-W).SerializeToString())
    with pytest.raises(nnkit.UsageError, match="has changed"):
        session.run([X[:1]])


DAMAGE = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "overwritten": lambda path: overwrite(path, path.stat().st_size // 2, b"\x42" * 4),
    "removed": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["files", "*.record", "*.plan", "*.weights", "*.seal", "../tally"])
def test_a_damaged_file_is_made_again(model, kind, damage):
    (path,) = cached(kind)
    DAMAGE[damage](settled(path))
    assert_same(served(model, [X])[0], [X @ W])
    assert_served(model, [X], [X @ W])


def test_one_pack_of_weights_cannot_pass_for_another(model, saved):
    (own,) = cached("*.weights")
    served(settled(saved(layer(-W))), [X])
    (other,) = set(cached("*.weights")) - {own}
    other.replace(own)
    assert_served(model, [X], [X @ W], False)


def test_weights_are_checked_again_after_a_restart_or_a_copy(model, monkeypatch, tmp_path):
    checks = []
    real = weight_store._checksum_holds
    monkeypatch.setattr(
        weight_store, "_checksum_holds", lambda *given: checks.append(1) or real(*given)
    )

    def count_after_two_runs():
        for _ in range(2):
            assert_served(model, [X], [X @ W])
        return len(checks)

    assert count_after_two_runs() == 0
    monkeypatch.setattr(weight_store, "boot_id", lambda: "the next boot")
    assert count_after_two_runs() == 1
    monkeypatch.setenv(
        "NNKIT_CACHE_DIR", str(shutil.copytree(disk_cache.folder().parent, tmp_path / "c"))
    )
    assert count_after_two_runs() == 2


def test_a_cache_that_cannot_be_written_still_serves(model, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    nnkit.Session(nnkit.load(model)).run([X[:1]])  # so that its kernel is loaded
    before, real_open = cached("*"), Path.open
    for name in ("utime", "mkdir", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *rest, **more: (
            real_open(path, mode, *rest, **more) if "r" in mode else refuse()
        ),
    )
    assert_served(model, [X], [X @ W])
    assert_served(model, [X[:1]], [X[:1] @ W], False)
    assert cached("*") == before


def test_an_if_on_an_input_is_served_in_stages(saved):
    text = """net (float[2] x, int64 rate) => (float[2] y, float[2] same, int64 one) {
        one = Constant<value = int64 {1}>()
        same = Identity(x)
        fast = Greater(rate, one)
        y = If(fast) <then_branch = a () => (float[2] n) { n = Neg(x) },
                      else_branch = b () => (float[2] m) { m = Abs(x) }>
    }"""
    path, x = settled(saved(onnx_text(text))), np.float32([-1, 2])
    for rate, y in ((2, -x), (0, abs(x))):
        for from_cache in (False, True):
            assert_served(path, [x, np.array(rate)], [y, x, np.array(1)], from_cache)


def test_a_stored_plan_follows_the_values_that_it_depends_on(saved):
    x = data(2, 3)
    path = settled(saved(onnx_op("ReduceSum", x, np.array([0]))))
    for from_cache in (False, True):
        for axis in (0, 1):
            assert_served(path, [x, np.array([axis])], [x.sum(axis, keepdims=True)], from_cache)
    path = settled(saved(onnx_op("Reshape", x, np.array([2, 3]))))
    for shape, from_cache in (([2, 3], False), ([3, 2], True)):
        assert_served(path, [x, np.array(shape)], [x.reshape(shape)], from_cache)


def test_a_bad_index_in_a_stored_plan_is_explained(saved, compiled_backend):
    path = settled(saved(onnx_op("Gather", Const(W), np.array([1, 2]))))
    assert_served(path, [[1, 2]], [W[1:3]], False, backend=compiled_backend)
    session = nnkit.Session(path, compiled_backend)
    assert_same(session.run([[1, 2]]), [W[1:3]])
    assert not is_loaded(session)
    for _ in range(2):
        with pytest.raises(nnkit.UsageError, match=r"(?s)Gather.*index 600 is outside"):
            session.run([[1, 600]])
        assert_same(session.run([[3, 4]]), [W[3:5]])


def test_state_works_from_the_cache(saved):
    net, x = CircleNet(), data(2, 3)
    state = net.tensor("float32", (2, 4), isVariable=True)
    weights = Const(data(4, 3)), Const(data(4, 4) / 3), Const(data(4))
    y = net.op("RNN", x, *weights, state, options="RNNOptions", fusedActivationFunction=TANH)
    path = settled(saved(net.case(y)))
    first = nnkit.Session(path)
    expected = [first.run([x]) for _ in range(3)]
    session = nnkit.Session(path)
    for outputs in expected:
        assert_same(session.run([x]), outputs)
    session.reset()
    assert_same(session.run([x]), expected[0])
    assert not is_loaded(session)


def test_signatures_share_their_state_from_the_cache(saved):
    path = settled(saved(bytes(counter().data)))
    for from_cache in (False, True):
        session = nnkit.Session(path, signature="get")
        session.run({"amount": np.ones(3, "float32")}, signature="add")
        assert session.run()[0].tolist() == [2, 3, 4]
        assert is_loaded(session) != from_cache


def test_a_model_with_work_on_the_host_maps_its_weights(saved, compiled_backend, monkeypatch):
    net = OnnxNet()
    path = settled(saved(net.case(net.op("Unique", net.op("MatMul", X, Const(W))))))
    expected = [np.unique(X @ W)]
    assert_served(path, [X], expected, False, backend=compiled_backend)
    (written,) = [pack.stat().st_ino for pack in cached("*.weights")]
    uploaded, real = [], Device.constant
    monkeypatch.setattr(Device, "constant", lambda d, n, c: uploaded.append(c) or real(d, n, c))
    assert_served(path, [X], expected, False, backend=compiled_backend)
    assert [pack.stat().st_ino for pack in cached("*.weights")] == [written]
    assert all(getattr(contents.fill, "func", None) is np.copyto for contents in uploaded)


def test_a_note_from_loading_is_repeated_once(saved, monkeypatch, caplog):
    from nnkit.formats import load
    from nnkit.support.log import note

    real = load.parse
    monkeypatch.setattr(load, "parse", lambda *given: note("an odd file") or real(*given))
    path = settled(saved(layer(W)))
    for rows in (2, 2, 4):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "nnkit"):
            served(path, [integer_floats(rows, 600)])
        assert caplog.messages == ["an odd file"]


def test_the_models_used_longest_ago_make_room(saved, monkeypatch):
    paths = [settled(saved(layer(W * n))) for n in range(4)]
    served(paths[0], [X])
    limit = sum(entry.size for entry in disk_cache_eviction.entries(disk_cache.folder())) + int(
        1.7 * W.nbytes
    )
    monkeypatch.setenv("NNKIT_CACHE_SIZE", str(limit))
    for n in (1, 0, 2):
        for listed in cached("files"):  # so that no two uses fall in one tick of the clock
            settled(listed)
        assert_served(paths[n], [X], [X @ W * n], n == 0)
        assert (
            sum(entry.size for entry in disk_cache_eviction.entries(disk_cache.folder())) <= limit
        )
    assert_served(paths[0], [X], [X @ W * 0])
    assert_served(paths[1], [X], [X @ W], False)


def test_weights_larger_than_the_cache_are_not_kept(saved, monkeypatch):
    monkeypatch.setenv("NNKIT_CACHE_SIZE", "1MiB")
    assert_served(settled(saved(layer(W))), [X], [X @ W], False)
    assert disk_cache_eviction.size_limit() == 2**20 and not cached("*.weights")


def test_one_off_sizes_do_not_pile_up(saved, monkeypatch):
    monkeypatch.setattr(model_cache, "MAX_FILES_PER_KIND", 3)
    text = """g (float[n] x) => (y) <float[1] twice = {2}> {
        y = Resize <mode = "cubic"> (x, "", twice)
    }"""  # it has a plan for each size
    session = nnkit.Session(settled(saved(onnx_text(text))))
    for size in range(2, 9):
        session.run([data(size)])
    assert len(cached("*.plan")) == 3


def test_the_command_shows_and_clears(model, monkeypatch):
    (foreign := disk_cache.folder() / "notes.txt").write_text("not nnkit's")
    shown = nnkit_command("cache", "--json").json
    (row,) = shown["models"]
    assert (row["path"], row["plans"]) == (str(model), 1)
    assert W.nbytes < row["size_bytes"] <= shown["size_bytes"] < shown["limit_bytes"]
    assert str(model) in nnkit_command("cache", "show").out
    nnkit_command("cache", "claer").fails(2, 'did you mean "clear"')
    assert nnkit_command("cache", "clear", "--json").json["freed_bytes"] == shown["size_bytes"]
    assert list(disk_cache.folder().iterdir()) == [foreign]
    monkeypatch.setenv("NNKIT_CACHE_SIZE", "lots")
    assert "not a size" in nnkit_command("cache").err
    assert_served(model, [X], [X @ W], False)
