"""Choose an OpenCL device that can be trusted."""

import os

from nnkit.kernels.opencl.discovery import INSTALL_HINT, FoundDevice, find_devices
from nnkit.kernels.opencl.probe import repair_hint, verdict
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.log import note_once
from nnkit.support.text import quote, series, suggestion

TRUST_VARIABLE = "NNKIT_CL_TRUST"  # 1 lets a named device run although it has failed its trial


def choose_device(wanted: int | str | None) -> FoundDevice:
    """The first device that matches an index, a kind or part of a name, and passes its trial.

    By default all match, and GPUs come first.
    """
    refusals: list[Unsupported] = []
    for device in matching_devices(wanted):
        try:
            _require_usable(device, is_named=wanted is not None)
        except Unsupported as error:
            refusals.append(error)
            continue
        for refusal in refusals:
            note_once(f"{refusal.faults[0].message}, so nnkit takes {quote(device.name)}")
        return device
    raise Unsupported(*(refusal.faults[0] for refusal in refusals))


def matching_devices(wanted: int | str | None) -> list[FoundDevice]:
    """The devices that `choose_device` would consider, in its order. There is at least one."""
    devices = find_devices()
    if not devices:
        raise Unsupported.of("no-device", "there is no OpenCL device", INSTALL_HINT)
    if wanted is None:
        return sorted(devices, key=lambda device: device.kind != "gpu")
    word = str(wanted).lower()
    if word in ("cpu", "gpu") or word.isdigit():
        found = [device for device in devices if word in (str(device.index), device.kind)]
    else:
        found = [d for d in devices if word == d.kind or word in f"{d.platform} {d.name}".lower()]
    if found:
        return found
    words = [part for d in devices for part in f"{d.platform} {d.name}".lower().split()]
    hint = suggestion(word, ["cpu", "gpu", *(d.name.lower() for d in devices), *words])
    hint += f"the devices are {series(f'{d.index} ({d.name}, {d.kind})' for d in devices)}"
    kind = Unsupported if word in ("cpu", "gpu") else UsageError
    raise kind.of("no-device", f"no OpenCL device matches {quote(wanted)}", hint)


def _require_usable(device: FoundDevice, is_named: bool) -> None:
    found = verdict(device)
    if found.usable:
        return
    message = f"the OpenCL device {quote(device.name)} fails the test of {found.failed_topics}"
    if is_named and os.environ.get(TRUST_VARIABLE) == "1":
        note_once(f"{message}, so its results may be wrong")
        return
    hint = f"{repair_hint(device)}; nnkit devices --test tries it again"
    raise Unsupported.of("broken-device", message, hint, found.failures)
