"""One call of a model, in terms that are the same for every provider."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from retape.jsontext.values import Object, parse_if_json


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str
    """Empty if the provider hid it."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """Content that is not text: an image, a file, audio, or a block that Retape does not know."""

    type: str
    reference: str = ""
    """A URL or id, or the size and checksum of what was inline."""

    @classmethod
    def of(cls, type_: str, content: str) -> Attachment:
        if len(content) <= 500 and not content.startswith("data:"):
            return cls(type_, content)
        checksum = zlib.crc32(content.encode(errors="replace"))
        return cls(type_, f"{len(content):,} characters inline, crc32 {checksum:08x}")


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    """Empty where the API has none."""
    name: str
    arguments: Any
    """A JSON value. Text that the model did not spell as valid JSON stays a string."""
    remote: bool = False
    """Whether the provider ran the tool, rather than the agent."""

    @classmethod
    def spelled(cls, id_: str, name: str, arguments: Any, remote: bool = False) -> ToolCall:
        """A call whose arguments may be JSON in a string."""
        return cls(id_, name, {} if arguments in (None, "", "null") else parse_if_json(arguments), remote)

    @property
    def arguments_text(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(self.arguments, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    content: Any
    name: str = ""
    is_error: bool = False


type Part = Text | Thinking | Attachment | ToolCall | ToolResult


@dataclass(frozen=True)
class ChatMessage:
    role: str
    """`user`, `assistant`, `tool`, or `system` for instructions that come after the conversation began."""
    parts: list[Part]

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @cached_property
    def digest(self) -> int:
        """Equal for equal messages, within one process."""
        return hash((self.role, *(part.text if isinstance(part, Text) else repr(part) for part in self.parts)))

    @cached_property
    def as_results(self) -> ChatMessage | None:
        """The same with the role `tool`, if it holds only results."""
        only_results = self.parts and all(isinstance(part, ToolResult) for part in self.parts)
        return ChatMessage("tool", self.parts) if only_results else None


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    schema: Any = None
    remote: bool = False


@dataclass(frozen=True, slots=True)
class Usage:
    input: int = 0
    """All of the prompt, cached or not."""
    output: int = 0
    """Includes the reasoning tokens."""
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    input_audio: int = 0
    output_audio: int = 0
    cost: float | None = None
    """In US dollars, where the provider reports it."""

    @property
    def uncached(self) -> int:
        """OpenTelemetry's conventions count cached tokens as input, but not every instrumentation does."""
        fresh = self.input - self.cache_read - self.cache_write
        return fresh if fresh >= 0 else self.input


@dataclass(slots=True)
class Prompt:
    system: str = ""
    messages: list[ChatMessage] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    parameters: Object = field(default_factory=dict)
    """The sampling parameters, under OpenAI's names where there is one: temperature, top_p, max_tokens, stop."""
    continues: bool = False
    """Whether the provider holds the history, so that `messages` are only the new ones."""

    @classmethod
    def of(cls, system: str, messages: list[ChatMessage], tools: list[Tool], parameters: Object) -> Prompt:
        """Leading system messages join the system prompt, and a message of results gets the role `tool`."""
        start = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
        system = "\n\n".join(filter(None, [system, *(message.text for message in messages[:start])]))
        return cls(system, [message.as_results or message for message in messages[start:]], tools, parameters)


@dataclass(slots=True)
class Reply:
    parts: list[Part] = field(default_factory=list)
    """Of the first choice, if there are several."""
    finish_reason: str = ""
    """In the provider's own word."""
    usage: Usage | None = None
    revision: str = ""
    """The model that answered."""
    id: str = ""
    error: str = ""
    summary: str = ""
    """What came back when it was no message, as in `2 embeddings of 1,536 dimensions`."""

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def output(self) -> list[Text | ToolCall]:
        """The text, with adjacent pieces joined, and the calls that the agent is to run."""
        parts: list[Text | ToolCall] = []
        for part in self.parts:
            if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
                parts[-1] = Text(parts[-1].text + part.text)
            elif (isinstance(part, Text) and part.text) or (isinstance(part, ToolCall) and not part.remote):
                parts.append(part)
        return parts


@dataclass(slots=True)
class Turn:
    operation: str
    provider: str | None
    """Whose host it is: openai, anthropic, google, vertex, aws, azure, groq... None for an unknown host."""
    model: str | None
    """The model that was asked for."""
    prompt: Prompt
    reply: Reply
    streamed: bool = False
    span: tuple[float, float] | None = None
    """When it began and ended on a WebSocket, in seconds from the start of the event."""


def text_of(parts: Iterable[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def texts(text: str) -> list[Part]:
    return [Text(text)] if text else []


def tokens_counted(number: object) -> str:
    """The summary of an answer that only counts a prompt's tokens."""
    return f"{number:,} tokens counted" if isinstance(number, int) else ""


def result_content(parts: list[Part]) -> str:
    """A result that came as blocks, as one text."""
    return "\n".join(
        f"[{part.type}: {part.reference}]" if isinstance(part, Attachment) else text_of([part]) for part in parts
    )
