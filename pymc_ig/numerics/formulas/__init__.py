"""Closed forms that work on arrays and on PyTensor's tensors alike."""
