"""`sandkeeper gateway` refuses bad flags before it starts anything."""

import pytest
from typer.testing import CliRunner

from sandkeeper.cli.app import app


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        pytest.param([], "--auth", id="auth-has-no-default"),
        pytest.param(["--auth=none", "--domain=a.test"], "use --auth=token", id="open-domain"),
        pytest.param(["--auth=token", '--domain=a"; }'], "write a DNS name", id="bad-domain"),
        pytest.param(["--auth=none", "--bind=a;b:80"], "write IP:port", id="bad-address"),
        pytest.param(["--auth=none", "--watch-namespaces=a/b"], "write names", id="bad-namespace"),
        pytest.param(["--auth=none", "--peers=10.0.0.0/8"], "write a JSON list", id="no-json"),
        pytest.param(["--auth=none", "--peers=[{}]"], "is not a peer", id="empty-peer"),
        pytest.param(["--auth=none", "--nginx=/missing"], "give its path", id="no-nginx"),
    ],
)
def test_a_bad_flag_is_named_with_its_fix(flags, words):
    result = CliRunner().invoke(app, ["gateway", *flags])

    assert result.exit_code == 2
    assert words in result.output
