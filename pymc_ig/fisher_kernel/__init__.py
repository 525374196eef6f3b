"""`FisherKernel`: scores as features."""
