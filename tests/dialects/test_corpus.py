"""Every family of the recorded traffic reads as turns."""

from collections import Counter
from functools import cache

from retape.dialects.identify import identify
from retape.dialects.reading import read_turn, read_turns
from retape.dialects.streams import ends_stream
from retape.dialects.turn import Attachment, ToolResult
from retape.jsontext.framing import AWS_EVENT_STREAM, split_stream
from retape.store.events import Kind, Message, MessageType, Sender
from support import corpus, steps


@cache
def turns():
    """Each exchange with a model, as its run's name, the exchange and the turn."""
    read = [(name, each, read_turn(each.request(), each.response())) for name, each in corpus.http_exchanges()]
    return [found for found in read if found[2]]


def successes():
    return [found for found in turns() if found[1].status < 400]


def outcome(reply):
    """What an answer holds. All but the first two are answers that have no words to give."""
    if reply.text or reply.calls:
        return "text or calls"
    if "embedding" in reply.summary or "token" in reply.summary:
        return "embeddings or a token count"
    if attachments := [part for part in reply.parts if isinstance(part, Attachment)]:
        return attachments[0].type
    return "error in the stream" if reply.error else reply.finish_reason or "no answer"


def test_every_successful_exchange_yields_its_model():
    assert len(successes()) == 990
    assert [name for name, _, turn in successes() if not (turn.model or turn.reply.revision)] == []


def test_every_successful_exchange_yields_its_text_or_calls_or_says_why_it_has_none():
    assert Counter(outcome(turn.reply) for _, _, turn in successes()) == {
        "text or calls": 918,
        "embeddings or a token count": 52,
        "compaction": 6,
        "image/jpeg": 1,
        "queued": 6,
        "in_progress": 2,
        "SAFETY": 1,
        "MODEL_ARMOR": 1,
        "error in the stream": 1,
        "no answer": 2,  # two hosts that answer 200 with something that is no completion
    }


def test_every_error_reply_yields_its_message():
    errors = [turn.reply.error for _, exchange, turn in turns() if exchange.status >= 400]
    assert len(errors) == 29
    assert all(error and not error.startswith(("{", "status")) for error in errors)


def test_what_is_no_call_of_a_model_is_a_tool_or_a_retrieval():
    kinds = Counter(identify(exchange.request()).kind for _, exchange in corpus.http_exchanges())
    assert kinds == {Kind.MODEL: 1019, Kind.TOOL: 37, Kind.RETRIEVAL: 1}


def test_the_model_that_identify_names_is_in_the_request():
    for name, exchange, turn in turns():
        assert identify(exchange.request()).model == turn.model, name
        if turn.model and not turn.model.startswith("arn:"):
            assert turn.model.partition(":")[0] in exchange.url + exchange.request_body.decode(), name


def test_every_result_in_a_prompt_follows_its_call():
    paired = 0
    for name, _, turn in turns():
        parts = [part for message in turn.prompt.messages for part in message.parts]
        for at, part in enumerate(parts):
            if isinstance(part, ToolResult) and part.id and not turn.prompt.continues:
                assert part.id in [getattr(earlier, "id", None) for earlier in parts[:at]], name
                paired += 1
    assert paired > 300


def test_a_stream_is_known_to_end_at_its_last_event_and_not_while_words_are_still_to_come():
    streams = [(name, each, turn) for name, each, turn in successes() if turn.streamed]
    assert len(streams) > 90
    for name, exchange, turn in streams:
        chunks = (
            exchange.response_chunks
            if exchange.is_event_stream
            else split_stream(exchange.response_body, AWS_EVENT_STREAM)
        )
        ends = [at for at, chunk in enumerate(chunks) if ends_stream(chunk)]
        if turn.reply.finish_reason in ("queued", "in_progress"):
            continue
        assert ends, name
        early = read_turn(
            exchange.request(), exchange._replace(response_body=b"".join(chunks[: ends[0] + 1])).response()
        )
        assert (early.reply.text, early.reply.calls) == (turn.reply.text, turn.reply.calls), name


def conversation(run):
    is_gemini = any('"setup"' in message.text for message in run.messages[:2])
    google = "generativelanguage.googleapis.com/ws/google.ai.generativelanguage.v1beta.GenerativeService"
    url = f"wss://{google}.BidiGenerateContent" if is_gemini else "wss://api.openai.com/v1/realtime?model=gpt-realtime"
    messages = [Message(Sender(sender), MessageType.TEXT, text.encode()) for sender, text in run.messages]
    return read_turns(steps.event_of(steps.http("GET", url, status=101, messages=messages)))


def test_realtime_conversations_read_as_turns():
    for run in corpus.websocket_runs():
        said = "".join(message.text for message in run.messages)
        read = conversation(run)
        if "response.done" in said or "turnComplete" in said:
            assert any(turn.reply.text or turn.reply.calls for turn in read), run.name
            assert all(turn.model for turn in read), run.name
        called = "response.function_call_arguments.done" in said or '"toolCall"' in said
        assert any(not call.remote for turn in read for call in turn.reply.calls) == called, run.name
