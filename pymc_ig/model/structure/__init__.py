"""What depends on what: parents, local terms, random effects and levels."""
