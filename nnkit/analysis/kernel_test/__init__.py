"""`devices --test`: tiny models that reach every kernel, run on a device beside `ref`."""
