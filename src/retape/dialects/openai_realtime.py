"""OpenAI's Realtime API, as Azure and xAI speak it too: many turns over one WebSocket."""

from collections.abc import Iterator

from retape.dialects import openai_responses
from retape.dialects.loose import Object, obj, string
from retape.dialects.parameters import sampling
from retape.dialects.turn import ChatMessage, Prompt, Reply, texts


def read_conversation(messages: list[Object]) -> Iterator[tuple[Prompt, Reply]]:
    session: Object = {}
    turns: list[tuple[Object, list[ChatMessage], Reply]] = []
    said: list[ChatMessage] = []
    asked: list[ChatMessage] | None = None
    spoken: dict[str, ChatMessage] = {}
    for message in messages:
        match message.get("type"):
            case "session.created" | "session.updated":
                session = session | {"model": string(message, "session", "model")}
            case "session.update":
                session = session | obj(message, "session")
            case "conversation.item.create":
                said += openai_responses.read_items([obj(message, "item")])
            case "input_audio_buffer.committed" | "conversation.item.input_audio_transcription.completed":
                # What was heard may be transcribed before it is committed, or only after it has been answered.
                if (item := string(message, "item_id")) not in spoken:
                    said.append(spoken.setdefault(item, ChatMessage("user", [])))
                spoken[item].parts[:] = texts(string(message, "transcript")) or spoken[item].parts
            case "response.created":
                # A quick agent sends a tool's result while the response that called it is still open.
                asked, said = (asked or []) + said, []
            case "response.done":
                response = obj(message, "response")
                usage = obj(response, "usage") or obj(message, "usage")
                reply = openai_responses.read_reply(response | {"usage": usage, "model": session.get("model")})
                if asked is None:
                    asked, said = said, []
                turns.append((session, asked, reply))
                asked = None
            case "error":
                turns.append((session, said, Reply(error=string(message, "error", "message"))))
                said = []
    if said := (asked or []) + said:
        turns.append((session, said, Reply()))
    for session, said, reply in turns:
        tools = openai_responses.read_tools(session)
        yield Prompt.of(string(session, "instructions"), said, tools, sampling(session)), reply
