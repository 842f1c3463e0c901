"""A table's rows as calls: many at a time, if the model computes each row by itself."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice

import numpy as np

from nnkit.commands.run.inference import Record, RunJob, Values
from nnkit.data.tables.columns import Batch, Columns, Layout, block_rows, join_batches, read_batches
from nnkit.data.tables.table import Table
from nnkit.graph.dtypes import FLOAT64, Array, is_float
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import Error
from nnkit.support.log import note
from nnkit.support.text import quote

ROUNDING = 1e-4  # of a column's largest value, by which two batch sizes may differ


class TableFeed:
    """Feeds `columns` to their inputs, beside the `fixed` values, and passes the `kept` along."""

    def __init__(
        self, job: RunJob, table: Table, columns: Columns, kept: Mapping[str, int], fixed: Values
    ) -> None:
        self._job, self._table, self._fixed = job, table, fixed
        self._columns, self._kept = columns, kept
        shapes = {}
        if job.recipe.shape:
            from nnkit.validation.shape_args import chosen_shapes

            shapes = chosen_shapes(job.interface, job.recipe.shape)
        self._layouts = {
            x: Layout(table, x, shapes.get(x, x.shape), len(own)) for x, own in columns.items()
        }

    def records(self, chunk: int | None) -> Iterator[Record]:
        """`chunk` is the number of rows for each call, if the user has chosen one."""
        fixed = (each.rows for each in self._layouts.values() if each.rows is not None)
        step = chunk or min(fixed, default=1 if self._job.interface.carried else None)
        size = block_rows(self._table)
        size = ceil_div(size, step) * step if step else size
        batches = read_batches(self._table, self._columns, size, self._kept)
        if step is None:
            head = [*islice(batches, 2)]
            batches = chain(head, batches)
            if len(head) > 1 and not self._are_rows_independent(head[0]):
                name = quote(self._table.name)
                note(f"the model's outputs do not go row by row, so it gets all of {name} at once")
                step = 0
        if step == 0:
            batches = iter([join_batches(batches, self._table.name)])
        for batch in batches:
            rows = step or len(batch.lines)
            for start in range(0, len(batch.lines), rows):
                yield self._record(batch.part(start, start + rows))

    def _record(self, batch: Batch) -> Record:
        arrays = {x: self._layouts[x].array(matrix) for x, matrix in batch.matrices.items()}
        return Record(self._fixed | arrays, ("line", batch.lines[0]), len(batch.lines), batch.texts)

    def _are_rows_independent(self, batch: Batch) -> bool:
        """Whether these rows give the same outputs in two calls as in one."""
        job, rows = self._job, len(batch.lines)
        parts = batch, batch.part(0, rows // 3), batch.part(rows // 3, rows)
        try:
            whole, first, second = (
                job.name_outputs(job.run(self._record(part).values)) for part in parts
            )
        except Error:  # the call with all rows will say what is wrong, if anything is
            return False
        finally:
            job.reset()
        are_alike = whole.keys() == first.keys() == second.keys()
        return are_alike and all(_is_joined(whole[key], first[key], second[key]) for key in whole)


def _is_joined(whole: Array, first: Array, second: Array) -> bool:
    """Whether `whole` is the other two, joined along their first axis."""
    if not (whole.ndim and first.ndim and second.ndim and first.shape[1:] == second.shape[1:]):
        return False
    joined = np.concatenate([first, second])
    if joined.shape != whole.shape or not is_float(whole.dtype):
        return np.array_equal(joined, whole)
    whole, joined = whole.astype(FLOAT64), joined.astype(FLOAT64)
    largest = np.abs(whole).max(axis=0, initial=0, where=np.isfinite(whole))
    return np.allclose(joined, whole, rtol=0, atol=ROUNDING * largest, equal_nan=True)
