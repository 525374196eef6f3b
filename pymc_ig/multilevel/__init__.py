"""`hierarchy`: the information in each level of a model, and the data's share in it."""
