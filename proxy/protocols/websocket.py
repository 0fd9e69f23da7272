"""WebSocket: the messages in the bytes that follow an HTTP/1 upgrade."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable

from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed

from retape.errors import InputError
from retape.proxy.exchange import check_message_size
from retape.store.events import Message, MessageType, Sender

_NO_CODE = 1005


class WebSocketFraming:
    def __init__(self, sender: Sender, reply: Callable[[bytes], None] | None = None) -> None:
        """Reads what `sender` sends. With `reply`, pings are answered."""
        self._sender, self._reply = sender, reply
        self._frames = FrameProtocol(client=sender is Sender.SERVER, extensions=[])
        self._partial = bytearray()
        self._closed = False

    def read(self, data: bytes, at: float) -> list[Message]:
        if self._closed:
            return []
        self._frames.receive_bytes(data)
        messages = []
        try:
            for frame in self._frames.received_frames():
                payload = frame.payload
                if isinstance(payload, tuple):
                    code, reason = payload
                    body = b"" if code == _NO_CODE else code.to_bytes(2) + reason.encode()
                    messages.append(Message(self._sender, MessageType.CLOSE, body, at))
                    self._closed = True
                elif frame.opcode in (Opcode.TEXT, Opcode.BINARY):
                    self._partial += payload.encode() if isinstance(payload, str) else payload
                    check_message_size(len(self._partial))
                    if frame.message_finished:
                        type_ = MessageType.TEXT if frame.opcode is Opcode.TEXT else MessageType.BINARY
                        messages.append(Message(self._sender, type_, bytes(self._partial), at))
                        self._partial.clear()
                elif frame.opcode is Opcode.PING and self._reply and not isinstance(payload, str):
                    self._reply(bytes(self._frames.pong(payload)))
        except ParseFailed as error:
            raise InputError(f"the {self._sender} broke the WebSocket protocol: {error}.") from None
        return messages


def websocket_frame(message: Message) -> bytes:
    """A server's message, ready to send."""
    frames = FrameProtocol(client=False, extensions=[])
    if message.type is MessageType.CLOSE:
        code, reason = int.from_bytes(message.data[:2]), message.data[2:].decode(errors="replace")
        return bytes(frames.close(code, reason) if code else frames.close())
    is_text = message.type is MessageType.TEXT
    return bytes(frames.send_data(message.data.decode(errors="replace") if is_text else message.data))


def websocket_accept(key: str) -> str:
    digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode(), usedforsecurity=False)
    return base64.b64encode(digest.digest()).decode()
