"""Every case by name, the zoo's included, and its NUTS draws."""

import pickle
from pathlib import Path

import pymc as pm

from tests import peers
from tests.breadth import zoo
from tests.breadth.models import MODELS, Case

ZOO_LATENTS = {
    "centred": ["a"],
    "noncentred": ["z"],
    "crossed": ["u", "v", "w"],
    "lkj_slopes": ["ab"],
    "zerosum": ["a"],
    "mixture_labels": ["z"],
    "switchpoint": ["k"],
    "markov_chain": ["z"],
    "ar_latent": ["z"],
    "grw_latent": ["z"],
    "scan_customdist": ["z"],
    "scan_deterministic": ["u"],
    "potential_ising": ["z"],
    "gp_latent": ["f_rotated_"],
    "hsgp": ["f_hsgp_coeffs"],
    "icar": ["phi"],
    "dims_model": ["a"],
    "missing": ["x_unobserved"],
    "bambi_hierarchy": ["1|g_offset", "x|g_offset"],
}
ZOO_POTENTIALS = {
    "potential_likelihood": {"lik": "likelihood"},
    "potential_ising": {"ising": "prior"},
}


NO_NUTS = {"blackbox", "minibatch"}


def names():
    return [*MODELS, *zoo.MODELS]


def build(name, size=1):
    """Return a new copy of a case. The zoo's have one size, and an arbitrary point."""
    if name in MODELS:
        return MODELS[name](size)
    model = zoo.MODELS[name]()
    at = peers.some_point(model)[1]
    return Case(model, at, ZOO_LATENTS.get(name, []), ZOO_POTENTIALS.get(name))


def nuts(name, folder):
    """Return 2 × 2,000 draws, from `folder` if they were made before."""
    path = Path(folder) / f"{name}.draws.pickle"
    if path.exists():
        return pickle.loads(path.read_bytes())
    case = build(name)
    options = {"draws": 2000, "tune": 700, "chains": 2, "cores": 1, "random_seed": 0}
    options |= {"progressbar": False, "target_accept": 0.9, "compute_convergence_checks": False}
    if case.model is not case.pymc:
        idata = case.model.fit(omit_offsets=False, **options)  # nutpie fails on bs()
    else:
        sampler = "pymc" if case.pymc.discrete_value_vars else "nutpie"
        idata = pm.sample(model=case.model, nuts_sampler=sampler, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(idata))
    return idata
