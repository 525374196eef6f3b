"""`fit`: a posterior projected onto a Gaussian."""
