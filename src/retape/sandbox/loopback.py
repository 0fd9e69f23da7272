"""What a connection to localhost meets when the command itself does not listen on that port.

It is either a tool on the host, which is recorded and replayed, or a closed port. A closed port must look
closed, because an agent that waits for its own server tries until a connection succeeds. So a refusal makes
no event: the ports are kept with the cassette, and in replay any other refusal is reported when the run ends,
unless the command went on to listen there.
"""

from collections.abc import Callable, Collection

from retape.sandbox.addresses import is_local


class Loopback:
    def __init__(
        self,
        replaying: frozenset[tuple[str, int]] | None,
        refused: Collection[int] = (),
        reserved: Collection[int] = (),
        local: Collection[int] = (),
    ) -> None:
        """`reserved` ports are the command's, though Retape listens on them on the host. `local` is the setting."""
        self._local = local
        self.recording = replaying is None
        self._tools = {port for host, port in replaying or () if is_local(host) and port not in local}
        self._closed = {*refused, *reserved}
        self._own: set[int] = set()
        self._refusals: dict[int, str] = {}

    def is_tool(self, port: int) -> bool:
        return port in self._tools

    def claims(self, host: str, port: int, host_listens: Callable[[], bool]) -> bool:
        """Whether Retape takes the connection. If not, it is to be refused."""
        if port in self._local:
            return host_listens()
        # A tool that goes down stays a tool, so that its failures are recorded. In replay, a server that the
        # cassette does not know is claimed too: a miss says more than a refusal.
        if port in self._tools or (port not in self._closed and port not in self._own and host_listens()):
            self._tools.add(port)
            return True
        self._refusals.setdefault(port, host)
        return False

    def note_own(self, port: int) -> None:
        self._own.add(port)

    @property
    def refused(self) -> frozenset[int]:
        return frozenset(self._refusals.keys() - self._tools)

    def unexplained(self) -> list[tuple[str, int]]:
        """The refusals of a replay that neither the recording nor a server of the command's accounts for."""
        if self.recording:
            return []
        return [(self._refusals[port], port) for port in sorted(self.refused - self._own - self._closed)]
