"""What the tests of shrinking share."""

import pytest

from falconet.compression import speed
from falconet.graph.costs import mult_adds


@pytest.fixture
def counted_time(monkeypatch):
    """A clock that counts mult-adds, so that no test depends on the machine's load."""

    class Counted:
        def __init__(self, graph, **_):
            self.graph = graph

        def profile(self):
            return {x.name: x.weights["weight"].size for x in self.graph.nodes if x.is_integer}

    monkeypatch.setattr(speed, "Engine", Counted)
    monkeypatch.setattr(speed, "least_times", lambda each: [mult_adds(x.graph) for x in each])
