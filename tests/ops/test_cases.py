"""The table of cases, on every backend."""

import cases
import pytest
from helpers.case import assert_same

TABLE = cases.table()


@pytest.mark.parametrize("name", TABLE)
def test_case(backend, name):
    assert_same(TABLE[name].run(backend), TABLE[name].answer())
