"""Information matrices at a point, their bounds, and identifiability."""
