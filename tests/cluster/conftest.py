import uuid

import pytest

from gpuop.sandbox.lifecycle import sandbox
from tests.cluster.harness import Cluster


@pytest.fixture(scope="session")
def layout():
    with sandbox() as running:
        yield running


@pytest.fixture
def cluster(layout, tmp_path, request):
    """The shared control plane with a namespace of its own, and no node or policy."""
    namespace = getattr(request, "param", f"test-{uuid.uuid4().hex[:8]}")
    with Cluster(layout, namespace, tmp_path) as fresh:
        yield fresh
        fresh.clear()
