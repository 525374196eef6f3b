"""`compare` and `diff`: models side by side."""
