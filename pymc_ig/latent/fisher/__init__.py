"""The Fisher matrix of a marginal likelihood. `expected.py` chooses among the other three."""
