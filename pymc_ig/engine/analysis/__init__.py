"""Facts about a graph: what depends on what, its degree, its terms and its branches."""
