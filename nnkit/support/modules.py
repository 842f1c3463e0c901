"""Load a package whose modules each add rows to a table."""

from importlib import import_module
from pkgutil import iter_modules


def import_all(package: str, leaving_out: tuple[str, ...] = ()) -> None:
    """Import every module in a package and in its subpackages, but for those named."""
    for module in iter_modules(import_module(package).__path__):
        if module.name not in leaving_out:
            name = f"{package}.{module.name}"
            import_module(name)
            if module.ispkg:
                import_all(name)
