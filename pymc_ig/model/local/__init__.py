"""Information as a sum of local terms Dᵀ I D, one for each factor. Start with `term.py`.

At a point: `likelihood` and `prior`, with `numerical` where I has no closed form. At draws of the
prior: `prior_predictive`, which is built on `joint` and `by_draw`. As a graph: `symbolic`.
"""
