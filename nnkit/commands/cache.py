"""`nnkit cache`: show or clear the disk cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Argument, Option
from nnkit.support.errors import UsageError
from nnkit.support.text import byte_size, count, quote, series, suggestion

if TYPE_CHECKING:
    from nnkit.support.disk_cache_eviction import CacheEntry

ACTIONS = ("show", "clear")
EXAMPLES = ["cache", "cache clear", "cache --json"]


def command(
    action: Annotated[str, Argument("ACTION", "show or clear.")] = "show",
    clear: Annotated[bool, Option("--clear", "The same as the action clear.")] = False,
    as_json: options.Json = False,
) -> int:
    """Show or clear the cache of kernels, plans and weights."""
    if action not in ACTIONS:
        hint = f"{suggestion(action, ACTIONS)}choose {series(ACTIONS, 'or')}"
        raise UsageError.of("usage", f"the cache has no action {quote(action)}", hint)
    return _clear(as_json) if clear or action == "clear" else _show(as_json)


def _clear(as_json: bool) -> int:
    from nnkit.support import disk_cache, disk_cache_eviction

    folder = disk_cache.folder()
    found = disk_cache_eviction.entries(folder)
    disk_cache_eviction.clear(folder)
    # One that a running process has made again meanwhile is no failure.
    if set(found) & set(disk_cache_eviction.entries(folder)):
        message = f"cannot remove all that is in {quote(folder)}"
        raise UsageError.of("unwritable", message, "clear it as a user who may write there")
    freed = sum(entry.size for entry in found)
    if as_json:
        terminal.write_json(True, folder=str(folder), freed_bytes=freed)
    else:
        terminal.write(f"removed {byte_size(freed)} from {folder}")
    return 0


def _show(as_json: bool) -> int:
    from nnkit.support import disk_cache, disk_cache_eviction

    folder = disk_cache.folder()
    found, limit = disk_cache_eviction.entries(folder), disk_cache_eviction.size_limit()
    kernels = [
        entry for entry in found if not entry.path.name.startswith(disk_cache_eviction.MODEL_PREFIX)
    ]
    models = [_model_row(entry) for entry in sorted(set(found) - set(kernels), reverse=True)]
    size, kernel_size = (sum(entry.size for entry in some) for some in (found, kernels))
    if as_json:
        terminal.write_json(
            True,
            folder=str(folder),
            size_bytes=size,
            limit_bytes=limit,
            kernels={"count": len(kernels), "size_bytes": kernel_size},
            models=models,
        )
        return 0
    terminal.table(
        [
            ["folder", str(folder)],
            ["size", f"{byte_size(size)} of at most {byte_size(limit)}"],
            ["kernels", f"{count(len(kernels), 'file')}, {byte_size(kernel_size)}"],
        ]
    )
    if models:
        rows = [
            [byte_size(m["size_bytes"]), str(m["plans"]), m["used"][:16], m["path"] or "?"]
            for m in models
        ]
        terminal.write("")
        terminal.table(rows, ["size", "plans", "last used", "model"], right=(0, 1))
    return 0


def _model_row(entry: CacheEntry) -> dict[str, Any]:
    from datetime import datetime

    from nnkit.runtime.cache.model_cache import listed_files
    from nnkit.support.disk_cache_eviction import statuses

    return {
        "path": (listed_files(entry.path) or {}).get("model"),
        "size_bytes": entry.size,
        "plans": sum(path.suffix == ".plan" for path in statuses(entry.path)),
        "used": datetime.fromtimestamp(entry.used).astimezone().isoformat(" ", "seconds"),
    }
