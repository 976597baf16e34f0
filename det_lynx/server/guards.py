"""Who may call a server: checks of Host, Origin, the token and the body's size, for any FastAPI app."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from secrets import compare_digest

from fastapi import FastAPI, Request, Response
from fastapi.telemetry import TelemetryConfig
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from det_lynx.errors import LynxError
from det_lynx.server.limits import Limits
from det_lynx.server.refusals import Refusal, answer_errors_in_one_form

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_PAGE_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
)
_BROWSER_RULES = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
NO_TELEMETRY = TelemetryConfig(auto_configure=False, tracing=False, metrics=False, logs=False)


@dataclass(frozen=True, kw_only=True)
class Access:
    """The token that callers need, if any, and the names besides localhost that they may call us by."""

    token: str | None = field(default=None, repr=False)
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch("[!-~]+", self.token):
            raise LynxError("A token is ASCII letters, digits and punctuation, with no spaces.")

    def check_site(self, headers: Headers) -> None:
        """Keeps out other sites' pages, also those that point their own name at this machine."""
        host = headers.get("host", "").lower()
        if not self._answers_to(host):
            raise Refusal(403, f"The Host {host!r} is not a name of this server. See DET_LYNX_HOSTS.")
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, f"Pages from the Origin {origin!r} may not call this server.")

    def check_token(self, headers: Headers) -> None:
        if self.token is not None and not compare_digest(_offered_token(headers), self.token.encode()):
            raise Refusal(
                401,
                "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )

    def _answers_to(self, host: str) -> bool:
        if not (match := _HOST_AND_PORT.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:
            return ip_address(name).is_loopback or self.token is not None
        except ValueError:
            return name == "localhost" or name in map(str.lower, self.names)


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":  # all that Label Studio can send: the token is the password
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


def guard(
    app: FastAPI,
    access: Access,
    limits: Limits,
    *,
    public: Sequence[str] = (),
    inline_scripts: bool = False,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Put every route of `app` behind the checks. The `public` paths, and those below, need no token."""
    policy = f"{_PAGE_POLICY}; script-src 'self' 'unsafe-inline'" if inline_scripts else _PAGE_POLICY
    rules = _BROWSER_RULES | {"Content-Security-Policy": policy, **(headers or {})}
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.body_bytes)  # counts chunked bodies
    app.add_middleware(_Guard, access=access, limits=limits, public=public, rules=rules)
    answer_errors_in_one_form(app)

    @app.exception_handler(413)
    async def name_the_limit(_: Request, error: Exception) -> Response:
        return (error if isinstance(error, Refusal) else limits.too_large()).response()


@dataclass
class _Guard:
    app: ASGIApp
    access: Access
    limits: Limits
    public: Sequence[str]
    rules: dict[str, str]  # headers for every answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self.rules)
            await send(message)

        answer = self.app
        if scope["type"] != "lifespan":
            try:
                self._check(scope["path"], Headers(scope=scope))
            except Refusal as refusal:
                answer = refusal.response()
        await answer(scope, receive, send_with_rules)

    def _check(self, path: str, headers: Headers) -> None:
        self.access.check_site(headers)
        if not any(path == one or path.startswith(f"{one}/") for one in self.public):
            self.access.check_token(headers)
        if int(headers.get("content-length", 0)) > self.limits.body_bytes:
            raise self.limits.too_large()
