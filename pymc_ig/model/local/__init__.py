"""Information as a sum of local terms Dᵀ I D, one for each factor."""
