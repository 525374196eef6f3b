"""The Fisher matrix of a marginal likelihood."""
