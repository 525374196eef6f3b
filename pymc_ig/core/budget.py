"""How much work each method may do by default, in array elements.

Work is counted and never timed, so that a seed gives the same result on every machine.
Statistical tolerances are not here: each stands beside its mathematics.
"""

# Reading a model
KINK_SEARCH = 2 * 10**6  # each set of points that is searched for kinks and jumps
PRIOR_MASS = 2**25  # all draws for the mass of a prior that is not normalised

# Information
DISCRETE_SUM = 3 * 10**6  # one draw, for discrete latents to be summed out unasked
LEVEL_COVARIANCE = 4e6  # a dense solve for the whole covariance of a level
PRIOR_PILOT = 2**20  # the fixed sample of the prior from which scales and kinks are learnt
BAYESIAN_INFORMATION_LEAST = 1e6  # all prior draws, however small the error already is
BAYESIAN_INFORMATION_MOST = 1e8  # and however large it still is
BAYESIAN_BOUND_PILOT = 2e6  # what is stored of the draws that choose the bound
BAYESIAN_BOUND_LEAST = 2e7  # all prior draws, however small the error already is
BAYESIAN_BOUND_AMPLE = 1e8  # beyond which heavy tails may leave a larger error
BAYESIAN_BOUND_MOST = 1e9  # at most
MARGINAL_SCORE_TEST = 2**17  # the prior draws on which chains for marginal scores are tested
METRIC_TRAINING = 2e7  # the prior draws to which a marginal model's metric is fitted
SCORE_SUM = 5 * 10**7  # the terms of a sum over the values of a count
SCORE_SUM_SEARCH = 10**6  # the terms spent looking for a distant mode of it

# Latent variables
LATENT_RANGE_CHECK = 2**19  # the draws of the latents that are checked for edges
CUSTOM_DATA_CHECK = 2**18  # the data on which a hand-written `random` is checked
DATA_RANGE_PILOT = 2**20  # the data sets that show where the data lie
DATA_ENUMERATION = 2e7  # all possible data, for an exact marginal Fisher matrix
MARGINAL_FISHER_PILOT = 2**17  # the data sets that choose the estimator
MARGINAL_FISHER_LITTLE = 3e6  # simulation below which no variance reduction pays
MARGINAL_FISHER_MOST = 1e8  # all simulated data sets
CLIQUE_TABLES = 2**25  # the tables of all cliques in exact sum-product
DISCRETE_TABLES = 2**26  # the density's terms at all states of the latents
LATENT_CHAINS = 2**26  # Markov chains on the latents, beyond which they are not lengthened
QUADRATURE_WEIGHTS = 2**27  # the weights of one refined rule

# fit
FIT_RESAMPLE_FREELY = 2**16  # one draw, up to which the slightest misfit is resampled
FIT_INTEGRAL_PER_DRAW = 2**21  # one draw times the size, for each to have its own integral
FIT_INTEGRAL_PER_DRAW_LAST_RESORT = 2**21  # one draw, for the same once cubature has failed
FIT_PROJECTION_LAST_RESORT = 2**24  # and one draw times the size, to project in that way
FIT_RESAMPLING = 2**26  # one round of importance sampling, to resample from
FIT_CHECK_DRAW = 2**18  # one draw, up to which a doubtful fit is checked by importance sampling
FIT_CHECK = 2**22  # one round of that check
FIT_RESTARTS = 2**13  # one draw times the size, up to which a second mode is sought
FIT_SCATTER = 2**20  # the points that are scattered to seek it
M_PROJECTION_ROUND = 2**24  # one round of importance sampling, to match moments
E_PROJECTION_STEP = 2**23  # the draws of one natural-gradient step
CUBATURE_INTEGRAL = 2**27  # one Laplace integral of the cubature
AXIS_SCAN = 2**21  # one look along every axis for distant mass
SIGN_FLIPS = 2**23  # the flips of sign that are tried
RELABELLINGS = 2**24  # the relabellings that are tried

# Studies
STUDY_IMPORTANCE_ROUND = 2**40  # a round for one posterior mean; no limit, since NUTS costs more
STUDY_M_PROJECTION_ROUND = 2**22  # a round of importance sampling for one m-projection

# diagnose and compare
POSTERIOR_HESSIANS = 5 * 10**6  # Hessians at posterior draws, beyond the least number
POINTWISE_LIKELIHOOD = 2**26  # draws times observations, beyond which draws are thinned
EVIDENCE = 2**25  # all draws for one estimate of the evidence
EVIDENCE_COSTLY_DRAW = 2**18  # one draw, above which a fair error is not improved on

# geometry
PROPORTIONAL_FITTING = 3e9  # the cells visited in one order of interaction
