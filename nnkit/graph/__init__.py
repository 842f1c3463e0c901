"""The common graph: tensors, nodes, types and symbolic dimensions."""
