import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient
from server_kit import assert_refused, client_of

from det_lynx import LynxError
from det_lynx.server.guards import Access, guard
from det_lynx.server.limits import Limits

BEARER = {"Authorization": "Bearer se:cret"}


def guarded(**access):
    """The guards on an app that knows nothing of models."""
    app = FastAPI()
    guard(app, Access(**access), Limits(body_bytes=1000), public=["/open"])

    @app.post("/fail")
    def fail():
        raise RuntimeError("/a/private/path")

    @app.post("/{path:path}")
    async def measure(request: Request):
        return len(await request.body())

    return TestClient(app, "http://localhost:8000", raise_server_exceptions=False)


@pytest.mark.parametrize(
    ("host", "without_token", "with_token"),
    [
        ("LocalHost:8000", 200, 200),
        ("127.0.0.1", 200, 200),
        ("[::1]:8000", 200, 200),
        ("Lynx.test:443", 200, 200),
        ("192.0.2.1:8000", 403, 200),
        ("other.test", 403, 403),
        ("localhost.other.test", 403, 403),
        ("other.test@localhost", 403, 403),
        ("", 403, 403),
    ],
)
def test_host(host, without_token, with_token):
    for token, status in ((None, without_token), ("se:cret", with_token)):
        client = guarded(token=token, names=["lynx.TEST"])
        assert client.post("/open", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("origin", ["http://other.test", "http://localhost:3000", "http://localhost", "null"])
def test_other_origins_are_refused_even_with_the_token(origin):
    client = guarded(token="se:cret")
    assert client.post("/", headers=BEARER | {"Origin": "http://localhost:8000"}).is_success
    assert_refused(client.post("/", headers=BEARER | {"Origin": origin}), 403, origin)


@pytest.mark.parametrize(
    "offered",
    [
        "",
        "Bearer",
        "Bearer se:cre",
        "Bearer se:crets",
        "se:cret",
        "Token se:cret",
        "Basic a",
        b"Basic \xe9",
        b"Bearer \xe9",
    ],
)
def test_wrong_tokens(offered):
    assert_refused(guarded(token="se:cret").post("/", headers={"Authorization": offered}), 401, "token")


def test_the_token_as_a_bearers_or_as_a_password():
    client = guarded(token="se:cret")
    assert client.post("/", headers=BEARER).is_success
    assert client.post("/", auth=("anyone", "se:cret")).is_success
    assert [client.post(path).status_code for path in ("/open", "/open/a", "/opened")] == [200, 200, 401]
    assert "se:cret" not in repr(Access(token="se:cret"))


@pytest.mark.parametrize("sent_as", [bytes, lambda size: iter([bytes(size)])], ids=["whole", "chunked"])
def test_the_size_of_a_body(sent_as):
    client = guarded()
    assert client.post("/", content=sent_as(1000)).json() == 1000
    assert_refused(client.post("/", content=sent_as(1001)), 413, "0.001 MB")


def test_pages_may_run_only_the_servers_own_files():
    policy = guarded().post("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'self';")
    assert "script-src" not in policy


def test_a_crash_tells_nothing():
    assert guarded().post("/fail").json() == {"detail": "The server failed. Its log says why."}


def test_only_probes_and_the_manual_are_public(model, monkeypatch):
    monkeypatch.setenv("DET_LYNX_HOSTS", "one.test, two.test")
    with pytest.raises(LynxError, match="DET_LYNX_TOKEN"), client_of(model):
        pass
    with client_of(model, token="se:cret") as client:
        routes = client.get("/openapi.json", headers={"Host": "two.test"}).json()["paths"]
        public = [
            path for path, methods in routes.items() if client.request(*methods, path).status_code != 401
        ]
        assert public == [
            path for path, methods in routes.items() if "security" not in next(iter(methods.values()))
        ]
        assert public == ["/health", "/ready"]
