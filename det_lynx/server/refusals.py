"""Every error is answered in one form: a status, and {"detail": "the cause"}."""

from typing import Any, Self

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


class Refusal(HTTPException):
    """An error whose text is meant for the client, and so names nothing on this machine."""

    @classmethod
    def for_now(cls, status: int, detail: str) -> Self:
        return cls(status, detail, {"Retry-After": "1"})

    def response(self) -> JSONResponse:
        return JSONResponse({"detail": self.detail}, self.status_code, self.headers)


def documented(meanings: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """Refusals by status, for a route's `responses`."""
    return {status: {"model": Problem, "description": text} for status, text in meanings.items()}


def answer_errors_in_one_form(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        causes = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}." for one in error.errors()[:5])
        return Refusal(422, " ".join(causes)).response()

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, error: ClientDisconnect) -> JSONResponse:
        return Refusal(400, "The client hung up.").response()

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return Refusal(500, "The server failed. Its log says why.").response()
