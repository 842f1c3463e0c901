"""`nnkit devices`: list where models can run, and test the kernels there."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from nnkit import __version__
from nnkit.commands import options, terminal
from nnkit.commands.declaration import Option
from nnkit.support.errors import Unsupported
from nnkit.support.text import byte_size, count

if TYPE_CHECKING:
    from nnkit.analysis.devices import DeviceInfo
    from nnkit.analysis.kernel_test.result import DeviceTest

EXAMPLES = [
    "devices",
    "devices --test --device gpu",
    "run model.onnx --random --backend cl --device 0",
]


def command(
    test: Annotated[
        bool, Option("--test", "Run every kernel beside ref, and print a report for a bug.")
    ] = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> int:
    """List where models can run on this machine, and test the kernels there."""
    from nnkit.analysis.devices import devices

    found = devices(test=test, device=device)
    tested = [(info, info.test) for info in found if info.test]
    if test and not tested:
        message = "there is no C compiler and no OpenCL device, and so no kernel to test"
        raise Unsupported.of("no-device", message, "nnkit devices says what to install")
    ok = all(result.ok for _, result in tested)
    if as_json:
        terminal.write_json(ok, devices=[*map(asdict, found)], software=_software())
    elif test:
        terminal.write(_software())
        for info, result in tested:
            _show_test(info, result)
    else:
        _show_list(found)
    return 0 if ok else 1


def _software() -> str:
    import platform
    from importlib.metadata import distributions

    wanted = [each for name in ("numpy", "pyopencl") for each in [*distributions(name=name)][:1]]
    versions = [f"nnkit {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{each.name} {each.version}" for each in wanted]
    return f"{', '.join(versions)} on {platform.platform()}"


def _show_list(found: "list[DeviceInfo]") -> None:
    rows = [
        [
            device.backend,
            "-" if device.index is None else f"{device.index}{' (default)' * device.default}",
            device.name,
            device.kind or "-",
            byte_size(device.memory_bytes) if device.memory_bytes else "-",
            device.details,
        ]
        for device in found
    ]
    terminal.table(rows, ["backend", "device", "name", "kind", "memory", "details"])


def _show_test(info: "DeviceInfo", test: "DeviceTest") -> None:
    label = info.backend if info.index is None else f"{info.backend} {info.index}"
    outcome = ("passed", "bold green") if test.ok else ("FAILED", "bold red")
    terminal.write()
    terminal.write((f"{label}: {info.name} ", "bold"), outcome)
    terminal.write(f"  device   {info.kind}, {byte_size(info.memory_bytes)}, {info.details}")
    terminal.write(f"  driver   {test.driver}")
    for failure in test.trial_failures:
        terminal.write(f"  trial    {failure}")
    wrong = [sample for sample in test.samples if sample.problem]
    if test.samples:
        kernels = count(len({name for each in test.samples for name in each.kernels}), "kernel")
        right = len(test.samples) - len(wrong)
        terminal.write(f"  samples  {right} of {len(test.samples)} agree with ref, on {kernels}")
    for sample in wrong:
        kernels = f" ({', '.join(sample.kernels)})" if sample.kernels else ""
        terminal.write(f"  failed   {sample.name}{kernels}: {sample.problem}")
