import pytest

from tests.runtime.support import running


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    with running(tmp_path_factory.mktemp("runtime")) as started:
        yield started


@pytest.fixture
def fresh(tmp_path_factory):
    """A runtime that has run nothing yet."""
    with running(tmp_path_factory.mktemp("runtime")) as started:
        yield started
