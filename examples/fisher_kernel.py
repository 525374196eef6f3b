"""Classify tumours with a Fisher kernel: the true inverse Fisher matrix against the identity.

python examples/fisher_kernel.py

The data are the Breast Cancer Wisconsin (Diagnostic) set of Wolberg, Street and Mangasarian (1995),
as shipped with scikit-learn. A factor model is fitted to the training rows, without their labels.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import pymc_ig as ig


def factor_model(X):
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", shape=X.shape[1]), pm.HalfNormal("sd", shape=X.shape[1])
        loading = pm.Normal("loading", 1, shape=X.shape[1])
        factor = pm.Normal("factor", shape=(len(X), 1))
        pm.Normal("X", mean + factor * loading, sd, observed=X)
    return model


def main():
    X, labels = load_breast_cancer(return_X_y=True)
    X = X[:, 20:]  # the worst value of each of ten measurements, in their own units
    train, test, known, truth = train_test_split(X, labels, test_size=0.5, random_state=0)
    model = factor_model(train)
    start = {"mean": train.mean(axis=0), "sd": train.std(axis=0), "loading": train.std(axis=0)}
    found = ig.find_mle(model, marginalize="factor", start=start)

    kernel = ig.FisherKernel(model, at=found.point, marginalize="factor")
    print(f"{len(kernel.labels)} features. Accuracy on {len(test)} new rows, ± its standard error:")
    for metric in "fisher", "block", "diagonal", "identity":
        classifier = RidgeClassifierCV(np.logspace(-3, 6, 19))
        pipeline = make_pipeline(kernel.set_params(metric=metric), classifier)
        p = pipeline.fit(train, known).score(test, truth)
        print(f"{metric:10}{p:.3f} ± {np.sqrt(p * (1 - p) / len(test)):.3f}")


if __name__ == "__main__":
    main()
