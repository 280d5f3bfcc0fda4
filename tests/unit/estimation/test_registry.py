"""Loading an estimator's module by name."""

from importlib.util import find_spec

from market_te.config.choices import ESTIMATORS
from market_te.config.method import EstimationMethod
from market_te.estimation.baselines import granger
from market_te.estimation.registry import ESTIMATOR_MODULES, get_module_name, load_estimator


def test_registry_has_a_module_for_every_configurable_estimator():
    assert list(ESTIMATOR_MODULES) == list(ESTIMATORS)
    for name in ESTIMATORS:
        assert find_spec(get_module_name(EstimationMethod(estimator=name))), name


def test_load_estimator_imports_the_named_module():
    assert load_estimator(EstimationMethod(estimator="granger")) is granger
