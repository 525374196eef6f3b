"""What is known of each PyMC distribution and transform.

`registry.py` has one record for each distribution, and is where a new one is added. The functions
that the records name are in `continuous`, `discrete`, `multivariate`, `mixtures`, `series` and
`spatial`. `transforms.py` answers every question about a variable's transform.

The other modules apply the rules: to a prior's information (`prior_information`) and mass
(`prior_mass`, `normalisation`), to a discrete variable's values (`ranges`), and to mixtures' labels
(`components`).
"""
