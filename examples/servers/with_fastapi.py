"""A support agent behind FastAPI, on the OpenAI SDK. Usage: uvicorn with_fastapi:app --port 8000

OPENAI_BASE_URL and SHOP_URL say where its APIs are. With TRACING=otel it has OpenTelemetry in place of the middleware.
"""

import json
import os
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel

app = FastAPI()
if os.environ.get("TRACING") == "otel":
    from opentelemetry import trace
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    FastAPIInstrumentor.instrument_app(app)
    HTTPX2ClientInstrumentor().instrument()
else:
    from retape.middleware import ASGIMiddleware

    app.add_middleware(ASGIMiddleware)

model = AsyncOpenAI(max_retries=0)
shop = httpx2.AsyncClient(base_url=os.environ["SHOP_URL"])
POLICY = httpx2.get(f"{os.environ['SHOP_URL']}/policy").text
SIGNATURE = os.environ.get("SIGNATURE", "The shop")


class Question(BaseModel):
    text: str
    stream: bool = False


@app.post("/chat")
async def chat(question: Question) -> Any:
    messages: list[Any] = [{"role": "system", "content": POLICY}, {"role": "user", "content": question.text}]
    search = await model.chat.completions.create(model="gpt-4o-mini", messages=messages)
    orders = await shop.get("/orders", params={"about": search.choices[0].message.content})
    messages.append({"role": "user", "content": orders.raise_for_status().text})
    if question.stream:
        return StreamingResponse(streamed(messages), media_type="text/event-stream")
    answer = await model.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return {"reply": answer.choices[0].message.content, "from": SIGNATURE}


async def streamed(messages: list[Any]) -> AsyncIterator[str]:
    async for chunk in await model.chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True):
        yield f"data: {json.dumps({'text': chunk.choices[0].delta.content})}\n\n"
    yield f"data: {json.dumps({'from': SIGNATURE})}\n\n"
