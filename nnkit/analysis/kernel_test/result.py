"""What came of testing a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SampleResult:
    """How one sample fared."""

    name: str
    problem: str  # empty if it agrees with `ref`
    kernels: list[str]  # those that it ran, if it came to an end


@dataclass(frozen=True)
class DeviceTest:
    """How a device fared, in its trial and with every kernel."""

    ok: bool
    driver: str  # or the C compiler
    trial_failures: list[str]  # the test can still be `ok`, if nnkit works round them
    samples: list[SampleResult]
