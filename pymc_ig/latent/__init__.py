"""The latents given the rest: one interface for every method of integrating them out.

`m = marginal(reading, names, potentials=None, method=None, posterior=False)` is cached on the
reading. It picks its method from the graph:

- `m.method`: a `LatentMethod`, one of those in `methods/registry.py`; `m.is_sampled`;
  `m.exact`; `m.notes`, which say what is approximate and belong in any result.
- `m.reading`: the reading without the latents. `m.reading.point(at)` reads `at=`, and
  `chart(m.reading, space)` gives coordinates for the remaining parameters.
- `m.size`: the number of elements of `m.reading.parameters`. All derivatives are in those elements,
  flattened and joined, on the user's scale; `chart.jacobian` and `chart.curvature` carry them on.
- `m.width`: the array elements that one batch member needs, for `numerics.passes`.
- `m.integrand.names`: the factors under the integral. They are the latents' own, the observed
  ones, the Potentials that touch a latent and those called "likelihood". With `posterior=True` they
  are the observed ones and all that touch a latent, exactly as written, whatever their roles; the
  other factors then make up the posterior.
- `m.integrand.units`: the parts that are independent given the parameters, in the order of the
  data. `.n` counts them, and `.data` gives the unit of each observed element.
- `m.checked(point, rng, order=1)`: `m`, or its replacement by sampling where its method is not
  accurate at this point, for derivatives up to `order`. It refuses densities that have no such
  derivatives. Call it at the point of any result that is reported, with `value=False` if the log
  likelihood is no part of that. `m.solved(...)` returns the conditional there too, and
  `information.marginal.marginal_observed` makes that an `Information`.

`c = m.given(values, near=None)` is the conditional. `values` maps the symbols `x` of the other free
variables and of the data to arrays, any of which may have one leading batch axis. `near` is an
earlier conditional to start from. Results are lazy, and always have a batch axis first:

- `c.log_likelihood` (batch,), −inf where a parameter is out of range; `c.unit_log_likelihood`
- `c.possible` (batch, unit): where that is finite, which costs less to tell
- `c.score` (batch, size); `c.unit_scores` (batch, unit, size)
- `c.observed_information` = `c.complete_information` − `c.missing_information`
- `c.packed_scores`, `c.packed_squares`, `c.packed_observed` and the like: the same in `c.packing`,
  which is sparse where each unit touches few of many parameters. See `packing.py`.
- `c.log_likelihood_mcse`, `c.score_mcse`: zero unless sampled. Sampling reuses its random numbers.
- `c.expected_log_density(other)`, `c.expected_gradient(other)`, `c.expected_hessian(other)`: the
  complete-data log density at other parameter values, averaged over this conditional
- `c.moments()`: by statistic and then by name, "mean" and "sd", and for discrete latents
  "probability" with the values "state" along its last axis; where sampled, their errors too
- `c.draw(n, rng)`: joint draws (n, batch, ...) on the user's scale, by name

`expected_information(m, point, rng, draws=None, tolerance=0.01)` gives the marginal Fisher matrix
at one point: `.matrix` (dense or sparse), `.batches` (empty unless simulated) and `.notes`.
"""

from pymc_ig.latent.conditional import Conditional
from pymc_ig.latent.fisher.expected import expected_information
from pymc_ig.latent.latent_marginals import latent_marginals
from pymc_ig.latent.marginal import Marginal, marginal
from pymc_ig.latent.method import Method

__all__ = [
    "Conditional",
    "Marginal",
    "Method",
    "expected_information",
    "latent_marginals",
    "marginal",
]
