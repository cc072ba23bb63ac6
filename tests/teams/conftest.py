from tests.support.together import outcomes  # noqa: F401 (a fixture)
