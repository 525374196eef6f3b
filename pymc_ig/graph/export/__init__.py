"""Files and pictures of a graph."""
