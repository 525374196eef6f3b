"""What is known of each PyMC distribution and transform.

`registry.py` has one record for each distribution, and is where a new one is added. The functions
that the records name are in `continuous`, `discrete`, `multivariate`, `mixtures`, `series` and
`spatial`. `transforms.py` answers every question about a variable's transform.
"""
