"""A client for the control API of `retape serve`.

with Client("http://127.0.0.1:8080") as service, service.run("refund") as run:
    subprocess.run(["python", "agent.py"], env=os.environ | run.environment())
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast
from urllib.parse import quote, urlsplit

import httpx

from retape.errors import RetapeError
from retape.matching.report import DifferenceJson as Difference
from retape.matching.report import DivergenceJson as Divergence
from retape.matching.report import ReportJson as Report
from retape.whereabouts import PLACES_HEADER, places_here

__all__ = ["Client", "Difference", "Diverged", "Divergence", "Report", "Run", "ServiceError"]


class ServiceError(RetapeError):
    """The service refused. If it could not be reached, `status` is None."""

    def __init__(self, message: str, status: int | None = None, code: str = "unreachable") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Diverged(AssertionError):
    def __init__(self, report: Report) -> None:
        first = report["divergences"][0]
        lines = [f"diverged at step {first['seq']} ({first['reason']}): {first['kind']} {first['operation']}"]
        lines += [
            f"{each['path']}   expected {each['expected']!r}   received {each['received']!r}"
            for each in first["differences"]
        ]
        super().__init__("\n  ".join(lines))
        self.report = report


@dataclass(slots=True)
class Run:
    run_id: str
    proxy: str = field(repr=False)
    """With the user and password that select this run."""
    port_proxy: str | None
    """The run's own port, for clients that send no proxy credentials."""
    placeholders: dict[str, str]
    """In replay, what to set in place of each secret variable that the recording had."""
    _client: Client = field(repr=False)
    report: Report | None = None
    """Set once the run has finished."""

    def environment(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        """What to set on top of `base` for an agent on this machine."""
        from retape.service.variables import service_variables

        return service_variables(self.port_proxy or self.proxy, self._client.certificate(), self.placeholders, base)

    def finish(self, exit_code: int | None = None) -> Report:
        """A forced recording replaces the old cassette unless `exit_code` says that the agent failed."""
        if self.report is None:
            answer = self._client._call("POST", f"/runs/{quote(self.run_id)}/finish", {"exitCode": exit_code})
            self.report = cast(Report, answer.json())
        return self.report


class Client:
    def __init__(self, url: str = "http://127.0.0.1:8080", token: str | None = None, *, timeout: float = 60) -> None:
        """`token` defaults to RETAPE_TOKEN. The proxy variables are ignored."""
        token = token or os.environ.get("RETAPE_TOKEN")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        # Loading the roots takes longer than a run does, and plain HTTP has no use for them.
        verify = urlsplit(url).scheme != "http"
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False, verify=verify)
        self._certificate: bytes | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def mode(self) -> Literal["record", "replay"]:
        return cast(Literal["record", "replay"], self._call("GET", "/healthz").json()["mode"])

    def certificate(self) -> bytes:
        """The CA that an agent must trust, as PEM."""
        self._certificate = self._certificate or self._call("GET", "/ca.pem").content
        return self._certificate

    def runs(self) -> list[Run]:
        return [self._run(each) for each in self._call("GET", "/runs").json()["runs"]]

    def start(
        self,
        cassette: str,
        *,
        port: bool | int = False,
        force: bool = False,
        labels: Mapping[str, str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Run:
        """`variables` are the agent's secret ones, so that a recording redacts their values wherever they appear."""
        tables = {"labels": dict(labels or {}), "variables": dict(variables or {})}
        body = {"cassette": cassette, "port": port, "force": force, **tables}
        return self._run(self._call("POST", "/runs", body, {PLACES_HEADER: json.dumps(places_here(os.environ))}).json())

    @contextlib.contextmanager
    def run(
        self,
        cassette: str,
        *,
        port: bool | int = False,
        force: bool = False,
        labels: Mapping[str, str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Iterator[Run]:
        """Start a run, and finish it when the block ends. Raises Diverged if it did, whatever else was raised."""
        run = self.start(cassette, port=port, force=force, labels=labels, variables=variables)
        try:
            yield run
        except BaseException as error:
            if run.finish(exit_code=1)["divergences"] and isinstance(error, Exception):
                raise Diverged(run.finish()) from error
            raise
        if run.finish()["divergences"]:
            raise Diverged(run.finish())

    def _run(self, document: dict[str, Any]) -> Run:
        return Run(document["runId"], document["proxy"], document["portProxy"], document["placeholders"], self)

    def _call(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> httpx.Response:
        place = self._http.base_url.netloc.decode()
        try:
            answer = self._http.request(method, path, json=body, headers=headers)
        except httpx.TransportError as error:
            raise ServiceError(f"cannot reach Retape at {place}: {error}. Is `retape serve` running there?") from None
        if answer.is_success:
            return answer
        try:
            refusal = answer.json()["error"]
            message, code = refusal["message"].removeprefix("Retape: "), refusal["code"]
        except (ValueError, KeyError, TypeError):
            message, code = f"{place} answered {answer.status_code}, and not as Retape does. Check the URL.", "foreign"
        raise ServiceError(message, answer.status_code, code)
