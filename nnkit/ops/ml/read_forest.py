"""Read and check the attributes in which ONNX lists trees. Each fault is a RuleError."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import repeat
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT64, INT64, Array, DType
from nnkit.ops.core.checks import at_least, one_of
from nnkit.ops.ml.forest import Forest, Tests, Votes, node_heights
from nnkit.support.errors import RuleError
from nnkit.support.text import count

# The kinds of node, numbered as in TreeEnsemble.
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_MODES = {
    "BRANCH_LEQ": LEQ,
    "BRANCH_LT": LT,
    "BRANCH_GTE": GTE,
    "BRANCH_GT": GT,
    "BRANCH_EQ": EQ,
    "BRANCH_NEQ": NEQ,
    "LEAF": LEAF,
}
_ID_LIMIT = 2**31
_AGAIN = "export the model again"


@dataclass
class _Splits:
    """The nodes as a file has them, with positions for their children."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array

    def select(self, rows: Array) -> "_Splits":
        return _Splits(*(getattr(self, field.name)[rows] for field in fields(self)))

    def followed_by(self, other: "_Splits") -> "_Splits":
        pairs = ([getattr(self, field.name), getattr(other, field.name)] for field in fields(self))
        return _Splits(*map(np.concatenate, pairs))


class _Columns:
    """Attributes that each have one entry for every node, or for every vote."""

    def __init__(self, attrs: Mapping[str, Any], first: str) -> None:
        self._attrs, self._first, self.length = attrs, first, len(attrs.get(first, ()))

    def listed(self, name: str) -> Any:
        values = self._attrs.get(name, ())
        if len(values) != self.length:
            detail = (
                f"{name} has {count(len(values), 'value')}, and {self._first} has {self.length:,}"
            )
            raise RuleError("attribute", "has attributes of unequal lengths", detail, _AGAIN)
        return values

    def array(self, name: str, dtype: DType = INT64) -> Array:
        values = self.listed(name)
        return np.fromiter(values, dtype) if type(values) is tuple else values.astype(dtype)

    def indices(self, name: str, limit: int | Array = _ID_LIMIT, used: Any = True) -> Array:
        """Integers below `limit`. Those that are not `used` may be anything, and become 0."""
        values = self.array(name)
        if (wrong := np.flatnonzero(((values < 0) | (values >= limit)) & used)).size:
            entry = wrong[0]
            bound = np.broadcast_to(limit, values.shape)[entry]
            detail = f"entry {entry} of {name} is {values[entry]}, which is outside [0, {bound})"
            raise RuleError("attribute", "has an index out of range", detail, _AGAIN)
        return np.where(used, values, 0)

    def reals(self, name: str) -> Array:
        """Floats, which are doubles if they are in the attribute NAME_as_tensor."""
        return self.array(either_form(self._attrs, name), FLOAT64)

    def flags(self, name: str) -> Array:
        """An optional attribute."""
        return self.array(name) != 0 if self._attrs.get(name) else np.zeros(self.length, bool)


def either_form(attrs: Mapping[str, Any], name: str) -> str:
    """The name of the attribute that has the values: NAME, or NAME_as_tensor."""
    if not len(attrs.get(as_tensor := f"{name}_as_tensor", ())):
        return name
    if attrs.get(name):
        raise RuleError("attribute", f"has both {name} and {as_tensor}", hint="remove one")
    return as_tensor


class _NodeIds:
    """Finds a node's position from the id of its tree and its own id."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        codes = trees * _ID_LIMIT + nodes
        self._order = np.argsort(codes, kind="stable")
        self._codes = codes[self._order]
        if (twins := self._order[1:][self._codes[1:] == self._codes[:-1]]).size:
            detail = f"it is node {nodes[twins[0]]} of tree {trees[twins[0]]}"
            raise RuleError("attribute", "lists a node twice", detail, _AGAIN)

    def find(self, trees: Array, nodes: Array, name: str) -> Array:
        wanted = trees * _ID_LIMIT + nodes
        places = np.searchsorted(self._codes, wanted).clip(max=len(self._codes) - 1)
        if (lost := np.flatnonzero(self._codes[places] != wanted)).size:
            detail = f"{name} names node {nodes[lost[0]]} of tree {trees[lost[0]]}"
            raise RuleError("attribute", "names a node that does not exist", detail, _AGAIN)
        return np.asarray(self._order[places])


def forest_by_ids(attrs: Mapping[str, Any], prefix: str, targets: int) -> Forest:
    """The trees of TreeEnsembleClassifier or TreeEnsembleRegressor.

    `prefix` starts the names of the votes' attributes. A tree's root is the first of its nodes.
    """
    nodes, votes = _Columns(attrs, "nodes_nodeids"), _Columns(attrs, f"{prefix}_ids")
    if not nodes.length:
        raise RuleError("attribute", "has no trees", "nodes_nodeids is empty", _AGAIN)
    names = nodes.listed("nodes_modes")
    modes = np.fromiter(map(_MODES.get, names, repeat(-1)), INT64)
    one_of("entry in nodes_modes", names[modes.argmin()], _MODES)
    trees, own_ids = nodes.indices("nodes_treeids"), nodes.indices("nodes_nodeids")
    ids, is_branch = _NodeIds(trees, own_ids), modes != LEAF

    def children(name: str) -> Array:
        wanted = np.where(is_branch, nodes.indices(name, used=is_branch), own_ids)
        return ids.find(trees, wanted, name)

    splits = _Splits(
        modes,
        nodes.indices("nodes_featureids", used=is_branch),
        nodes.reals("nodes_values"),
        children("nodes_truenodeids"),
        children("nodes_falsenodeids"),
        nodes.flags("nodes_missing_value_tracks_true"),
    )
    roots = np.sort(np.unique(trees, return_index=True)[1])
    voters = ids.find(
        votes.indices(f"{prefix}_treeids"), votes.indices(f"{prefix}_nodeids"), f"{prefix}_nodeids"
    )
    voted, weights = votes.indices(f"{prefix}_ids", targets), votes.reals(f"{prefix}_weights")
    counts = ~is_branch[voters]  # old exporters give weights to branches too
    return _forest(splits, roots, (voters[counts], voted[counts], weights[counts]), targets, attrs)


def forest_by_positions(attrs: Mapping[str, Any], targets: int) -> Forest:
    """The trees of TreeEnsemble, which lists its leaves apart from its branches."""
    nodes, leaves = _Columns(attrs, "nodes_featureids"), _Columns(attrs, "leaf_targetids")

    def children(side: str) -> Array:
        is_leaf = nodes.array(f"nodes_{side}leafs") != 0
        limits = np.where(is_leaf, leaves.length, nodes.length)
        return nodes.indices(f"nodes_{side}nodeids", limits) + np.where(is_leaf, nodes.length, 0)

    branches = _Splits(
        nodes.indices("nodes_modes", LEAF),
        nodes.indices("nodes_featureids"),
        nodes.array("nodes_splits", FLOAT64),
        children("true"),
        children("false"),
        nodes.flags("nodes_missing_value_tracks_true"),
    )
    voters, zeros = nodes.length + np.arange(leaves.length), np.zeros(leaves.length, INT64)
    ends = _Splits(zeros + LEAF, zeros, zeros.astype(FLOAT64), voters, voters, zeros.astype(bool))
    members = np.asarray(attrs.get("membership_values", ()), FLOAT64)
    splits = _without_sets(branches.followed_by(ends), members)
    roots = _Columns(attrs, "tree_roots").indices("tree_roots", nodes.length)
    if not roots.size:
        raise RuleError("attribute", "has no trees", "tree_roots is empty", _AGAIN)
    votes = voters, leaves.indices("leaf_targetids", targets), leaves.array("leaf_weights", FLOAT64)
    return _forest(splits, roots, votes, targets, attrs)


def _without_sets(splits: _Splits, members: Array) -> _Splits:
    """Make each test of membership a chain of tests of equality, one for each of its values.

    A NaN ends each set in `members`. It stays in the chain, as a last test that nothing passes.
    """
    tests = np.flatnonzero(splits.modes == MEMBER)
    if not tests.size:
        return splits
    if not members.size or not np.isnan(members[-1]):
        members = np.append(members, np.nan)
    is_last = np.isnan(members)
    if is_last.sum() != tests.size:
        detail = f"it has {count(int(is_last.sum()), 'set')} for {count(tests.size, 'node')}"
        raise RuleError("attribute", "has membership_values that do not fit its nodes", detail)
    links = splits.select(tests[np.cumsum(is_last) - is_last])
    places = len(splits.modes) + np.arange(members.size)
    links.modes[:], links.thresholds, links.nan_is_true[:] = EQ, members, False
    links.if_false = np.where(is_last, links.if_false, places + 1)
    # The node itself now only sends NaN on its way, and all else into its chain.
    splits.modes[tests], splits.thresholds[tests] = EQ, np.nan
    splits.if_false[tests] = places[np.roll(is_last, 1)]
    return splits.followed_by(links)


def _without_nan_equalities(splits: _Splits) -> _Splits:
    """Make each test "equal or NaN", which is no interval, a test for NaN and then the equality."""
    tests = np.flatnonzero((splits.modes == EQ) & splits.nan_is_true)
    if not tests.size:
        return splits
    equalities = replace(splits.select(tests), nan_is_true=np.zeros(tests.size, bool))
    splits.modes[tests], splits.thresholds[tests] = GT, np.inf
    splits.if_false[tests] = len(splits.modes) + np.arange(tests.size)
    return splits.followed_by(equalities)


def _intervals(splits: _Splits) -> Tests:
    """State each split as an interval. Where NaN passes, it has the values that fail."""
    modes, at, inf = splits.modes, splits.thresholds, np.inf
    is_negated = splits.nan_is_true | (modes == NEQ)
    opposites = np.array([GT, GTE, LT, LEQ, NEQ, EQ, MEMBER, LEAF])
    tested = np.where(is_negated, opposites[modes], modes)
    with np.errstate(all="ignore"):
        low = np.select([tested <= LT, tested == GT], [-inf, np.nextafter(at, inf)], at)
        high = np.select(
            [tested == LT, np.isin(tested, (GTE, GT))], [np.nextafter(at, -inf), inf], at
        )
    is_empty = np.isnan(at) | ((tested == LT) & (at == -inf)) | ((tested == GT) & (at == inf))
    is_empty |= modes == LEAF
    low[is_empty], high[is_empty] = inf, -inf
    all_fail = np.isnan(at) & is_negated & (modes < EQ)
    low[all_fail], high[all_fail] = -inf, inf
    inside = np.where(is_negated, splits.if_false, splits.if_true)
    outside = np.where(is_negated, splits.if_true, splits.if_false)
    return Tests(splits.features, low, high, inside, outside)


def _forest(
    splits: _Splits,
    roots: Array,
    votes: tuple[Array, Array, Array],
    targets: int,
    attrs: Mapping[str, Any],
) -> Forest:
    at_least("n_targets", [targets], 1)
    splits = _without_nan_equalities(splits)
    heights = node_heights(splits.modes == LEAF, splits.if_true, splits.if_false)
    by_node = Votes.of(*votes, len(splits.modes))
    return Forest(roots, heights[roots], _intervals(splits), by_node, targets, attrs)
