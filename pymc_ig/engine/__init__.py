"""Evaluation, dependence and derivatives of PyTensor graphs. Knows nothing of models."""
