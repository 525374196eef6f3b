"""Information and bounds that are averaged over a prior. `joint.py` gives the notation.

The matrix: `information.py` (public) → `matrix.py`, with its textbook bound in `van_trees.py`.
The tight bound: `crb.py` (public) → `weighted_bound.py` → `vector_field.py` and `damping.py`.
With latents integrated out: `marginal_joint.py` → `marginal_scores.py` and `metric_network.py`.
"""
