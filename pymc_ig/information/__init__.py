"""Information matrices, the bounds that follow from them, and identifiability."""
