"""Each ticker's restricted (autoregressive) model: weighted least squares and likelihoods."""
