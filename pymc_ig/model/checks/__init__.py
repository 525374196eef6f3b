"""Whether a result exists for a model, and the refusal if it does not."""
