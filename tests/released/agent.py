"""An agent that does one of each thing that a cassette can hold. Its arguments are two URLs and a city."""

import os
import sys
from datetime import datetime
from decimal import Decimal

import httpx
from websockets.sync.client import connect

import retape

url, socket_url, city = sys.argv[1:]
key = os.environ["SHOP_API_KEY"]


@retape.boundary("state")
def load_order(number):
    return {"number": number, "total": Decimal("40.50"), "lines": (b"\0", {1})}


@retape.boundary("tool")
def refund(number):
    raise LookupError(f"order {number} is closed")


with httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}) as client:
    chat = {"model": "m-1", "messages": [{"role": "user", "content": f"It is {datetime.now().isoformat()}. Go."}]}
    print(client.post("/v1/chat/completions", json=chat).json()["choices"])
    print(client.get("/flights", params={"to": city, "api_key": key}).status_code)
    token = client.post("/login", json={"user": "ada", "password": "correct horse 42", "note": f"key {key}"}).json()
    print(client.get("/account", headers={"authorization": f"Bearer {token['access_token']}"}).content)
    with client.stream("POST", "/v1/chat/completions", json=chat | {"stream": True}) as stream:
        print(*stream.iter_lines())
    try:
        client.get("/broken")
    except httpx.TransportError:
        print("reset")

with connect(socket_url) as socket:
    for message in ("hello", b"\0bytes"):
        socket.send(message)
        print(socket.recv())

print(load_order(7), retape.uuid4(), retape.now(), retape.random())
try:
    refund(7)
except LookupError as error:
    print(error)
