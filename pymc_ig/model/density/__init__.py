"""The model's log densities, as functions of arrays."""
