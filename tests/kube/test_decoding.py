"""JSON that the API server stores and orjson refuses."""

import pytest

from sandkeeper.kube.decoding import decode_reply, loads
from sandkeeper.kube.errors import ApiError

DEEP = b'{"a":[' * 5000 + b"]}" * 5000


@pytest.mark.parametrize(
    "odd",
    [DEEP, b"1e999", b"9" * 5000, b'"\\ud800"', b'"\xff"', b'["]]\\"}}\\\\",' + DEEP + b"]"],
    ids=["deep", "infinite", "long-number", "half-a-character", "not-utf-8", "brackets-in-text"],
)
def test_the_rest_of_a_list_is_read_whole(odd):
    found = loads(b'{"items":[{"n":1,"odd":' + odd + b',"z":"[{"},{"n":2,"t":"\xc3\xa9"}]}')

    assert (found["items"][0]["n"], found["items"][0]["z"]) == (1, "[{")
    assert found["items"][1] == {"n": 2, "t": "é"}


@pytest.mark.parametrize("broken", [b"", b"<html>", b"[" * 5000, b'{"a":"' + b'\\"' * 5000])
def test_what_is_not_json_is_refused(broken):
    with pytest.raises(ValueError, match=r"."):
        loads(broken)


@pytest.mark.parametrize("reply", [b"", b"<html>", b'{"kind": "Po', DEEP[:9000]])
def test_a_reply_that_is_not_json_may_be_asked_for_again(reply):
    with pytest.raises(ApiError) as raised:
        decode_reply(reply)

    assert raised.value.transient
