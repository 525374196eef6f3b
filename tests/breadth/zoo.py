"""Small PyMC models written the way users write them. MODELS maps name -> builder."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

MODELS = {}
N, G = 8, 3
_r = np.random.default_rng(0)
X = _r.normal(size=(N, 2))
x = X[:, 0]
t = np.linspace(0, 3, N)
g = np.array([0, 1, 2, 0, 1, 2, 0, 0])
h = np.array([0, 0, 0, 1, 1, 1, 1, 0])
y = 0.5 + x + 0.5 * _r.normal(size=N)
ypos = np.exp(0.5 * y)
yunit = 1 / (1 + np.exp(-y))
ybin = np.array([0, 1, 1, 0, 1, 0, 1, 1])
ycount = np.array([0, 2, 1, 0, 5, 3, 0, 1])
ycat = np.array([0, 2, 1, 0, 1, 2, 2, 1])
W = np.array([[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]])


def model(f):
    MODELS[f.__name__] = f
    return f


def _eta():
    return pm.Normal("a", 0, 2) + pm.math.dot(X, pm.Normal("b", 0, 1, shape=2))


# ---- GLMs
@model
def glm_normal():
    with pm.Model() as m:
        pm.Normal("y", _eta(), pm.HalfNormal("s", 1), observed=y)
    return m


@model
def glm_bernoulli():
    with pm.Model() as m:
        pm.Bernoulli("y", logit_p=_eta(), observed=ybin)
    return m


@model
def glm_poisson():
    with pm.Model() as m:
        pm.Poisson("y", pm.math.exp(_eta() + np.log(1 + t)), observed=ycount)
    return m


@model
def glm_negbin():
    with pm.Model() as m:
        pm.NegativeBinomial(
            "y", mu=pm.math.exp(_eta()), alpha=pm.Exponential("al", 0.5), observed=ycount
        )
    return m


@model
def glm_gamma():
    with pm.Model() as m:
        pm.Gamma("y", mu=pm.math.exp(_eta()), sigma=pm.HalfCauchy("s", 1), observed=ypos)
    return m


@model
def glm_studentt():
    with pm.Model() as m:
        pm.StudentT(
            "y", nu=pm.Gamma("nu", 2, 0.1), mu=_eta(), sigma=pm.HalfStudentT("s", 3, 1), observed=y
        )
    return m


@model
def glm_categorical():
    with pm.Model() as m:
        B = pm.Normal("B", shape=(2, 2))
        eta = pt.concatenate([pt.zeros((N, 1)), X @ B], axis=1)
        pm.Categorical("y", p=pm.math.softmax(eta, axis=-1), observed=ycat)
    return m


@model
def ordered_logistic():
    with pm.Model() as m:
        c = pm.Normal("c", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", eta=pm.Normal("b") * x, cutpoints=c, observed=ycat)
    return m


@model
def zero_inflated():
    with pm.Model() as m:
        pm.ZeroInflatedPoisson(
            "y", psi=pm.Beta("psi", 2, 2), mu=pm.math.exp(_eta()), observed=ycount
        )
    return m


@model
def hurdle_gamma():
    with pm.Model() as m:
        pm.HurdleGamma(
            "y",
            psi=pm.Beta("psi", 2, 2),
            mu=pm.math.exp(_eta()),
            sigma=pm.HalfNormal("s"),
            observed=ypos * ybin,
        )
    return m


@model
def weibull_censored():
    with pm.Model() as m:
        d = pm.Weibull.dist(pm.LogNormal("k", 0, 0.5), pm.math.exp(_eta()))
        pm.Censored("y", d, lower=None, upper=1.5, observed=np.minimum(ypos, 1.5))
    return m


@model
def truncated_gamma():
    with pm.Model() as m:
        d = pm.Gamma.dist(pm.LogNormal("k", 0.5, 0.3), pm.LogNormal("r", 0, 0.3))
        pm.Truncated("y", d, upper=6.0, observed=ypos)
    return m


# ---- hierarchies and constrained priors
@model
def centred():
    with pm.Model() as m:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=G)
        pm.Normal("y", a[g], pm.Exponential("s", 2), observed=y)
    return m


@model
def noncentred():
    with pm.Model() as m:
        a = pm.Deterministic("a", pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=G))
        pm.Normal("y", a[g], pm.Exponential("s", 2), observed=y)
    return m


@model
def crossed():
    with pm.Model() as m:
        u = pm.Normal("u", 0, pm.HalfNormal("su"), shape=G)
        v = pm.Normal("v", 0, pm.HalfNormal("sv"), shape=2)
        w = pm.Normal("w", 0, 0.3, shape=(G, 2))
        pm.Bernoulli("y", logit_p=u[g] + v[h] + w[g, h], observed=ybin)
    return m


@model
def lkj_slopes():
    with pm.Model() as m:
        L, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        ab = pm.MvNormal("ab", pm.Normal("mu", shape=2), chol=L, shape=(G, 2))
        pm.Normal("y", ab[g, 0] + ab[g, 1] * x, 0.5, observed=y)
    return m


@model
def zerosum():
    with pm.Model() as m:
        a = pm.ZeroSumNormal("a", sigma=pm.HalfNormal("tau"), shape=G)
        pm.Normal("y", pm.Normal("mu") + a[g], 0.5, observed=y)
    return m


@model
def dirichlet():
    with pm.Model() as m:
        p = pm.Dirichlet("p", pm.Gamma("k", 4, 2) * np.ones(3))
        pm.Categorical("y", p, observed=ycat)
    return m


@model
def horseshoe_laplace():
    with pm.Model() as m:
        b = pm.Normal("b", 0, pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=2))
        pm.Laplace("y", X @ b, pm.InverseGamma("s", 3, 2), observed=y)
    return m


# ---- mixtures and discrete latents
@model
def mixture_ordered():
    with pm.Model() as m:
        mu = pm.Normal("mu", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
        pm.Mixture(
            "y", pm.Dirichlet("w", np.ones(2)), pm.Normal.dist(mu, pm.HalfNormal("s")), observed=y
        )
    return m


@model
def mixture_labels():
    with pm.Model() as m:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(2)), shape=N)
        pm.Normal("y", pm.Normal("mu", [-1, 1], 2)[z], pm.HalfNormal("s"), observed=y)
    return m


@model
def switchpoint():
    with pm.Model() as m:
        k = pm.DiscreteUniform("k", 0, N - 1)
        rate = pm.math.switch(k >= np.arange(N), pm.Exponential("r0", 1), pm.Exponential("r1", 1))
        pm.Poisson("y", rate, observed=ycount)
    return m


@model
def markov_chain():
    from pymc_extras.distributions import DiscreteMarkovChain

    with pm.Model() as m:
        P = pm.Dirichlet("P", np.ones((2, 2)) + 2 * np.eye(2))
        z = DiscreteMarkovChain("z", P=P, init_dist=pm.Categorical.dist([0.5, 0.5]), shape=N)
        pm.Normal("y", pm.Normal("mu", [-1, 1])[z], 0.5, observed=y)
    return m


# ---- data handling
@model
def missing():
    with pm.Model() as m:
        xi = pm.Normal("x", pm.Normal("mx"), 1, observed=np.where(np.arange(N) == 1, np.nan, x))
        pm.Gamma("y", 2, pm.math.exp(pm.Normal("b") * xi), observed=np.where(g == 2, np.nan, ypos))
    return m


@model
def missing_mvnormal():
    obs = X[:3].copy()
    obs[1, 0] = np.nan
    with pm.Model() as m:
        pm.MvNormal("y", pm.Normal("mu", shape=2), cov=np.array([[1, 0.5], [0.5, 1]]), observed=obs)
    return m


@model
def data_coords():
    with pm.Model(coords={"obs": range(N), "grp": list("abc")}) as m:
        xd, gd, yd = (
            pm.Data("x", x, dims="obs"),
            pm.Data("g", g, dims="obs"),
            pm.Data("yd", y, dims="obs"),
        )
        mu = pm.Normal("a", dims="grp")[gd] + pm.Normal("b") * xd
        pm.Normal("y", mu, pm.HalfNormal("s"), observed=yd, dims="obs")
    return m


@model
def minibatch():
    with pm.Model() as m:
        xb, yb = pm.Minibatch(x, y, batch_size=4)
        pm.Normal("y", pm.Normal("b") * xb, pm.HalfNormal("s"), observed=yb, total_size=N)
    return m


# ---- time series
@model
def ar_latent():
    with pm.Model() as m:
        z = pm.AR(
            "z",
            pm.Normal("rho", 0, 0.4, shape=2),
            sigma=pm.HalfNormal("s"),
            init_dist=pm.Normal.dist(0, 1, shape=2),
            shape=N,
        )
        pm.Poisson("y", pm.math.exp(z), observed=ycount)
    return m


@model
def ar_observed():
    with pm.Model() as m:
        pm.AR(
            "y",
            pm.Normal("rho", 0, 0.4, shape=2),
            sigma=pm.HalfNormal("s"),
            constant=True,
            init_dist=pm.Normal.dist(0, 1),
            observed=y,
        )
    return m


@model
def grw_latent():
    with pm.Model() as m:
        z = pm.GaussianRandomWalk(
            "z", sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(0, 1), shape=N
        )
        pm.StudentT("y", nu=4, sigma=pm.math.exp(z / 2), observed=y)
    return m


@model
def scan_customdist():
    def ar1(rho, s, size):
        def step(prev, rng, rho, s):
            rng, new = pm.Normal.dist(rho * prev, s, rng=rng, return_next_rng=True)
            return new, rng

        rng = pytensor.shared(np.random.default_rng(1))
        z, _ = pytensor.scan(
            step,
            outputs_info=[pt.zeros(()), rng],
            non_sequences=[rho, s],
            n_steps=N,
            return_updates=False,
        )
        return z

    with pm.Model() as m:
        z = pm.CustomDist("z", pm.Uniform("rho", -1, 1), pm.HalfNormal("s"), dist=ar1)
        pm.Normal("y", z, 0.5, observed=y)
    return m


@model
def scan_deterministic():
    with pm.Model() as m:
        r = pm.Beta("r", 2, 2)
        z = pytensor.scan(
            lambda u, prev, r: pt.tanh(r * prev + u),
            sequences=[pm.Normal("u", shape=N)],
            outputs_info=[pt.zeros(())],
            non_sequences=[r],
            return_updates=False,
        )
        pm.Normal("y", z, 0.5, observed=y)
    return m


# ---- hand-written densities
@model
def customdist_logp():
    with pm.Model() as m:
        pm.CustomDist(
            "y", pm.math.exp(_eta()), logp=lambda v, lam: pt.log(lam) - lam * v, observed=ypos
        )
    return m


@model
def potential_likelihood():
    with pm.Model() as m:
        pm.Potential("lik", (1 + t) * pm.logp(pm.Normal.dist(_eta(), pm.HalfNormal("s")), y))
    return m


@model
def potential_ising():
    with pm.Model() as m:
        s = 2 * pm.Bernoulli("z", 0.5, shape=(2, 4)) - 1
        pm.Potential("ising", 0.4 * ((s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()))
        pm.Normal("y", pm.HalfNormal("amp") * s, 1, observed=y.reshape(2, 4))
    return m


@model
def flat_priors():
    with pm.Model() as m:
        pm.Normal("y", X @ pm.Flat("b", shape=2), pm.HalfFlat("s"), observed=y)
    return m


@model
def uniform_bound():
    with pm.Model() as m:
        top = pm.Pareto("top", 3, 5.0)
        u = pm.Uniform("u", 0, top, shape=G)
        pm.Normal("y", u[g], 1, observed=y)
        pm.Uniform("w", 0, top, observed=ypos)
    return m


class BlackBox(Op):
    __props__ = ()

    def make_node(self, v):
        return Apply(self, [pt.as_tensor(v)], [pt.dvector()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0][0] + np.sin(inputs[0][1] * x)


@model
def blackbox():
    with pm.Model() as m:
        pm.Normal("y", BlackBox()(pm.Normal("b", shape=2)), pm.HalfNormal("s"), observed=y)
    return m


# ---- Gaussian processes and spatial fields
def _cov():
    return pm.HalfNormal("amp") ** 2 * pm.gp.cov.Matern52(1, ls=pm.InverseGamma("ls", 5, 4))


@model
def gp_marginal():
    with pm.Model() as m:
        pm.gp.Marginal(cov_func=_cov()).marginal_likelihood(
            "y", t[:, None], y, sigma=pm.HalfNormal("s")
        )
    return m


@model
def gp_latent():
    with pm.Model() as m:
        f = pm.gp.Latent(cov_func=_cov()).prior("f", t[:, None])
        pm.Poisson("y", pm.math.exp(f), observed=ycount)
    return m


@model
def hsgp():
    with pm.Model() as m:
        f = pm.gp.HSGP(m=[4], c=1.5, cov_func=_cov()).prior("f", t[:, None])
        pm.Normal("y", f, pm.HalfNormal("s"), observed=y)
    return m


@model
def icar():
    with pm.Model() as m:
        phi = pm.ICAR("phi", W=W, sigma=pm.HalfNormal("s"))
        pm.Poisson("y", pm.math.exp(phi), observed=ycount[:4])
    return m


# ---- other front ends and model transforms
@model
def dims_model():
    import pymc.dims as pmd

    with pm.Model(coords={"obs": range(N), "grp": list("abc")}) as m:
        gd, xd = pmd.Data("g", g, dims=("obs",)), pmd.Data("x", x, dims=("obs",))
        a = pmd.Normal("a", 0, pmd.HalfNormal("tau"), dims=("grp",))
        pmd.Normal(
            "y",
            a.isel(grp=gd) + pmd.Normal("b") * xd,
            pmd.HalfNormal("s"),
            observed=pmd.as_xtensor(y, dims=("obs",)),
        )
    return m


@model
def observe_deterministic():
    with pm.Model() as m:
        pm.Deterministic(
            "y", pm.math.exp(pm.Normal.dist(pm.Normal("mu"), pm.HalfNormal("s"), shape=N))
        )
    return pm.observe(m, {"y": ypos})


@model
def bambi_hierarchy():
    import bambi as bmb
    import pandas as pd

    b = bmb.Model("y ~ x + (x | g)", pd.DataFrame({"y": y, "x": x, "g": g.astype(str)}))
    b.build()
    return b.backend.model


@model
def statespace():
    import pandas as pd
    from pymc_extras.statespace import structural as st

    ss = (st.LevelTrend(order=1, innovations_order=1) + st.MeasurementError(name="obs")).build(
        verbose=False
    )
    with pm.Model(coords=ss.coords) as m:
        pm.Deterministic("P0", pt.eye(1), dims=ss.param_dims["P0"])
        for name in ss.param_names:
            if name != "P0":
                dist = pm.HalfNormal if name.startswith("sigma") else pm.Normal
                dist(name, dims=ss.param_dims.get(name))
        ss.build_statespace_graph(
            pd.DataFrame({"y": y[:5]}, index=pd.date_range("2020", periods=5))
        )
    return m
