"""The module that implements each estimator.

Every module has `estimate_pairs(EstimationInput) -> PairwiseMatrices`, which estimates one pair at
a time. A learner's module also has `fit_fold`, which the two-stage pipeline calls. Modules are
imported on first use, so only a process that fits models loads LightGBM or torch.
"""

from importlib import import_module
from types import ModuleType

from market_te.config.method import EstimationMethod

ESTIMATOR_MODULES = {
    "gbm": "learners.gbm",
    "tcn": "learners.neural.tcn",
    "nbeats": "learners.neural.nbeats",
    "granger": "baselines.granger",
    "knn": "baselines.knn",
    "ckde": "baselines.ckde",
    "copula": "baselines.copula",
    "itene": "baselines.itene",
}


def get_module_name(method: EstimationMethod) -> str:
    """Return the importable name of the module for `method`, whose estimator is not "auto"."""
    return f"{__package__}.{ESTIMATOR_MODULES[method.estimator]}"


def load_estimator(method: EstimationMethod) -> ModuleType:
    """Import and return the module for `method`, whose estimator is not "auto"."""
    return import_module(get_module_name(method))
