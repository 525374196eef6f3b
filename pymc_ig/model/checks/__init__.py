"""Whether a result exists for a model, and the refusal if it does not.

When a model is read: `finite` and `sizes`. For information at a point: `regularity`, which
`marginal` applies under an integral over latents. For a mean over the prior: `bayesian` and
`continuity`. `support` and `smoothness` serve those; `rounding` finds derivatives that are noise.
"""
