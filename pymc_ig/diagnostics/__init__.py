"""`diagnose` and `summary`: posterior draws against their bound."""
