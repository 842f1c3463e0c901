"""What to do about each kind of fault, where the check that finds it has no better advice."""

_EXPORT_AGAIN = "the file was written wrongly or damaged since; export the model again"

DEFAULT_HINTS = {
    "attribute": "correct the attribute, or export the model again",
    "axis": "name an axis that the input has; negative ones count from the back",
    "broadcast": "reshape one input so that the axes line up; they are matched from the last",
    "constant-size": _EXPORT_AGAIN,
    "cycle": "a value can feed back only through a loop operator or a variable",
    "damaged-file": "download or export it again",
    "dangling": "make it an input or a constant, or restore the operator that produced it",
    "duplicate-producer": "give each value a tensor of its own",
    "external-data": "keep the weights file beside the model, as it was exported",
    "foreign-file": "check the path, or export the network to one of these formats",
    "index": _EXPORT_AGAIN,
    "index-range": "check the indices against the size of the data that they address",
    "operand-count": "give the operator the operands that its specification lists",
    "operand-value": "correct the operand's values",
    "permutation": "list each axis exactly once",
    "quantization": "quantise the model again",
    "rank": "add or remove axes with a reshape",
    "reshape": "correct the new shape, or write -1 for the size that should follow from the rest",
    "shape": "check these shapes against each other, and the operators that produce them",
    "sparsity": _EXPORT_AGAIN,
    "stale-declaration": "nnkit goes by the constant itself; correct or remove the declaration",
    "subgraph": "make the subgraph's inputs and outputs match the operator that calls it",
    "type": "cast the tensor to a type that the operator takes",
    "variable": "mark the state tensor as a variable",
}
