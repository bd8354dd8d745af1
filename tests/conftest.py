import signal

import pytest
from hypothesis import HealthCheck, settings

from bisect_tool.targets.folders import cache_home

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=8)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

ENVIRONMENTS = cache_home() / "environments"


def pytest_addoption(parser):
    parser.addoption("--no-converters", action="store_true", help="Make a test that needs a converter fail.")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch, pytestconfig):
    """Each test has its own probe cache and working folder. The targets' environments are the user's."""
    cache = tmp_path_factory.mktemp("cache")
    if pytestconfig.getoption("--no-converters"):
        (cache / "environments").touch()  # In the way of any install.
    else:
        ENVIRONMENTS.mkdir(parents=True, exist_ok=True)
        (cache / "environments").symlink_to(ENVIRONMENTS)
    monkeypatch.setenv("BISECT_MODEL_CACHE", str(cache))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    return cache


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "tab" in item.fixturenames:  # A page in Chromium.
            item.add_marker(pytest.mark.system)
