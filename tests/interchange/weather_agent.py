"""Usage: weather_agent.py URL API[:stream]...

A tool loop through each provider's own SDK. QUESTION, SYSTEM and UNIT in the environment change what it sends.
With FETCH=1 its tool makes an HTTP call.
"""

import json
import os
import sys
import urllib.parse
import urllib.request

URL = sys.argv[1]
QUESTION = os.environ.get("QUESTION", "How warm is it in Zürich and in Oslo?")
SYSTEM = os.environ.get("SYSTEM", "Answer briefly.")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "The weather in a city."}


def weather(city):
    print("weather", city)
    if os.environ.get("FETCH"):
        return json.load(urllib.request.urlopen(f"{URL}/weather?city={urllib.parse.quote(city)}"))
    return {"degrees": 9 if city == "Oslo" else 21, "unit": os.environ.get("UNIT", "C")}


def chat(stream):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState

    create = openai.OpenAI(base_url=f"{URL}/v1").chat.completions.create
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    while True:
        if stream:
            state, options = ChatCompletionStreamState(), {"include_usage": True}
            for chunk in create(model="gpt-5", messages=messages, tools=tools, stream=True, stream_options=options):
                state.handle_chunk(chunk)
            reply = state.get_final_completion()
        else:
            reply = create(model="gpt-5", messages=messages, tools=tools, temperature=0.2)
        message = reply.choices[0].message
        if reply.choices[0].finish_reason != "tool_calls":
            return message.content, reply.model, reply.usage.total_tokens
        messages.append(message)
        for call in message.tool_calls:
            result = json.dumps(weather(**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(stream):
    import openai

    client = openai.OpenAI(base_url=f"{URL}/v1")
    items = [{"role": "user", "content": QUESTION}]
    fixed = {"model": "gpt-5", "instructions": SYSTEM, "tools": [TOOL | {"type": "function", "parameters": SCHEMA}]}
    while True:
        if stream:
            with client.responses.stream(input=items, **fixed) as events:
                text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
                reply = events.get_final_response()
        else:
            reply = client.responses.create(input=items, **fixed)
            text = reply.output_text
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return text, reply.model, reply.usage.total_tokens
        items += reply.output
        for call in calls:
            result = json.dumps(weather(**json.loads(call.arguments)))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def anthropic(stream):
    from anthropic import Anthropic

    client = Anthropic(base_url=URL)
    messages = [{"role": "user", "content": QUESTION}]
    fixed = {"model": "claude-x", "max_tokens": 99, "system": SYSTEM, "tools": [TOOL | {"input_schema": SCHEMA}]}
    while True:
        if stream:
            with client.messages.stream(messages=messages, **fixed) as events:
                list(events)
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=messages, **fixed)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text, reply.model, reply.usage.output_tokens
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": json.dumps(weather(**block.input))}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def gemini(stream):
    from google import genai
    from google.genai import types

    client = genai.Client(http_options={"base_url": URL})
    contents = [types.UserContent(QUESTION)]
    tools = [{"function_declarations": [TOOL | {"parameters_json_schema": SCHEMA}]}]
    asked = {"model": "gemini-x", "contents": contents, "config": {"system_instruction": SYSTEM, "tools": tools}}
    while True:
        models = client.models
        chunks = list(models.generate_content_stream(**asked)) if stream else [models.generate_content(**asked)]
        if not (calls := [call for chunk in chunks for call in chunk.function_calls or ()]):
            return "".join(chunk.text or "" for chunk in chunks), chunks[-1].usage_metadata.total_token_count
        results = [types.Part.from_function_response(name=call.name, response=weather(**call.args)) for call in calls]
        contents += [*[chunk.candidates[0].content for chunk in chunks], types.UserContent(results)]


def bedrock(stream):
    import boto3

    client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=URL)
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    tools = {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}]}
    asked = {"modelId": "amazon.nova-x-v1:0", "system": [{"text": SYSTEM}], "messages": messages, "toolConfig": tools}
    while True:
        content = (
            _joined(client.converse_stream(**asked))
            if stream
            else client.converse(**asked)["output"]["message"]["content"]
        )
        if not (uses := [block["toolUse"] for block in content if "toolUse" in block]):
            return (content[0]["text"],)
        results = [
            {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"json": weather(**use["input"])}]}}
            for use in uses
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


def _joined(reply):
    content, use, text = [], None, ""
    for event in reply["stream"]:
        if start := event.get("contentBlockStart"):
            use = start["start"]["toolUse"]
        elif delta := event.get("contentBlockDelta", {}).get("delta"):
            text += delta["toolUse"]["input"] if use else delta["text"]
        elif "contentBlockStop" in event:
            content.append({"toolUse": use | {"input": json.loads(text)}} if use else {"text": text})
            use, text = None, ""
    return content


for wanted in sys.argv[2:]:
    api, _, streamed = wanted.partition(":")
    print(api, *globals()[api](bool(streamed)))
