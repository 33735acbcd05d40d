"""Settings that every test shares: a private cache, the public test data, and no skips in CI."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

CHECKOUT = Path(__file__).resolve().parents[1]
IN_CI = os.environ.get("CI", "").lower() not in ("", "0", "false")

# Examples are the same on every run, and one that compiles a kernel may take its time.
settings.register_profile("falconet", derandomize=True, deadline=None, print_blob=True)
settings.load_profile("falconet")


def pytest_configure(config):
    """Set the environment before collection, so that imports and child processes see it too."""
    cache = tempfile.TemporaryDirectory(prefix="falconet-tests-")
    environment = pytest.MonkeyPatch()
    environment.setenv("FALCONET_CACHE", cache.name)
    environment.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    environment.setenv("ORT_DISABLE_TELEMETRY", "1")
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(scope="session")
def shared_data():
    """The read-only folder of public photos and models, which is not part of the checkout."""
    folder = Path(os.environ.get("FALCONET_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set FALCONET_TEST_DATA to its folder")
    return folder.resolve()


def fail_if_skipped_in_ci(report):
    """CI has every tool and all the data, so a skip there hides a test that should have run.

    A test that cannot apply to this CPU is left out of its parametrisation instead of skipped.
    """
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} (a skip is a failure in CI)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture
def counted_time(monkeypatch):
    """A clock that counts mult-adds, so that no test depends on the machine's load."""
    from falconet.compression import speed
    from falconet.graph.costs import mult_adds

    class Counted:
        def __init__(self, graph, **_):
            self.graph = graph

        def profile(self):
            return {x.name: x.weights["weight"].size for x in self.graph.nodes if x.is_integer}

    monkeypatch.setattr(speed, "Engine", Counted)
    monkeypatch.setattr(speed, "least_times", lambda each: [mult_adds(x.graph) for x in each])
