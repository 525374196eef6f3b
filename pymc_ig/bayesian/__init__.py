"""Information and bounds that are averaged over a prior."""
