"""`nnkit devices`: list where models can run."""

from nnkit.commands import options, terminal
from nnkit.support.text import byte_size

EXAMPLES = ["devices", "run model.onnx --random --backend cl --device 0"]


def command(as_json: options.Json = False) -> int:
    """List where models can run on this machine."""
    from nnkit.analysis.devices import devices

    found = devices()
    if as_json:
        terminal.write_json(True, devices=[vars(device) for device in found])
        return 0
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
    return 0
