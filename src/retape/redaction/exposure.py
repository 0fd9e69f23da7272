"""What the cassette has lately been given in the clear.

A prompt says "the password is X", and the model then calls a tool with `"password": "X"`. It is
too late to hide X. To replace it in the prompt from then on would only break the replay, whose
agent still sends X. So such a value is not hunted.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from retape.store.body import Body

_LARGEST = 1 << 20
_LOOKS = 32
"""For each body, so that one with a great many credentials still takes linear time."""


class Exposure:
    def __init__(self, remembered: int = 8) -> None:
        self.current: Body | None = None
        """The request that is being redacted, which is not in the cassette yet."""
        self._requests: deque[Body] = deque(maxlen=remembered)
        self._answers: deque[Body] = deque(maxlen=remembered)
        self._looks = self._checks = _LOOKS

    def add(self, body: Body, *, own: bool) -> None:
        bodies = self._requests if own else self._answers
        self._looks = self._checks = _LOOKS
        if 0 < body.size <= _LARGEST and not (bodies and bodies[-1] is body):
            bodies.append(body)

    def clear(self) -> None:
        self._requests.clear()
        self._answers.clear()

    def holds(self, value: bytes, *, own: bool) -> bool:
        """A request is judged by earlier requests alone, as a replay can judge it too."""
        self._looks -= 1
        bodies = self._requests if own else [*self._requests, *self._answers]
        return self._looks >= 0 and self._is_in(bodies, value)

    def was_sent(self, value: bytes) -> bool:
        """For a warning. It has its own count, so that it never changes what `holds` says."""
        self._checks -= 1
        return self._checks >= 0 and self._is_in(self._requests, value)

    def _is_in(self, bodies: Iterable[Body], value: bytes) -> bool:
        return any(value in body.read() for body in bodies if body is not self.current)
