"""A control request that the service will not carry out."""

from http import HTTPStatus

from retape.errors import RetapeError


class Refusal(RetapeError):
    def __init__(self, status: HTTPStatus, code: str, message: str) -> None:
        """`code` is for programs. openapi.json lists them."""
        super().__init__(message)
        self.status, self.code = status, code
