"""Reads a `pm.Model`. The only package that touches PyTensor graphs and PyMC's internals."""
