from tests.support.together import crowd  # noqa: F401 (a fixture)
