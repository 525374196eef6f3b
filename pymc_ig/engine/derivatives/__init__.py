"""Gradients, sparse Jacobians and sparse Hessians, and the check on them."""
