"""Models that several graph tests use, and PyMC's own log density to test against."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

COUNTY = np.array([0, 0, 1, 1, 1, 2])


def hierarchy(centred=True, county=COUNTY, coords=None):
    rng = np.random.default_rng(0)
    with pm.Model(coords={"county": coords or range(county.max() + 1)}) as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if centred:
            a = pm.Normal("a", mu, tau, dims="county")
        else:
            a = pm.Deterministic("a", mu + tau * pm.Normal("z", dims="county"), dims="county")
        mean = a[county] + pm.Normal("beta") * rng.normal(size=len(county))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=len(county)))
    return model


def asia():
    """Lauritzen and Spiegelhalter's network, given a visit to Asia and dyspnoea."""
    with pm.Model() as model:
        visit, smoke = pm.Bernoulli("asia", 0.01, observed=1), pm.Bernoulli("smoke", 0.5)
        tub = pm.Bernoulli("tub", pt.switch(visit, 0.05, 0.01))
        lung = pm.Bernoulli("lung", pt.switch(smoke, 0.1, 0.01))
        bronc = pm.Bernoulli("bronc", pt.switch(smoke, 0.6, 0.3))
        either = pm.Bernoulli("either", pt.switch(tub | lung, 1.0, 0.0))
        pm.Bernoulli("dysp", pt.as_tensor([[0.1, 0.7], [0.8, 0.9]])[bronc, either], observed=1)
    return model


def ising(n=3):
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=(n, n)) - 1
        pm.Potential("field", 0.4 * ((s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()))
        pm.Normal("y", s, 1.5, observed=np.random.default_rng(0).normal(size=(n, n)))
    return model


def pymc_logp(model):
    """Return the log density in sampling coordinates, by PyMC alone."""
    return model.compile_logp(mode="FAST_COMPILE")
