"""python_clients.py CLIENT ORIGIN WORD: asks ORIGIN about WORD with a client as it comes, and prints the answer."""

import sys


def with_httpx(origin, word):
    import httpx

    return httpx.post(origin, json={"word": word}).text


def with_requests(origin, word):
    import requests

    return requests.post(origin, json={"word": word}).text


def with_urllib(origin, word):
    import urllib.request

    return urllib.request.urlopen(origin, word.encode()).read()


def with_aiohttp(origin, word):
    import asyncio

    import aiohttp

    async def ask():
        async with aiohttp.ClientSession() as session, session.post(origin, json={"word": word}) as response:
            return await response.text()

    return asyncio.run(ask())


def with_http_client(origin, word):
    import http.client

    scheme, _, host = origin.partition("://")
    link = (http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection)(host)
    link.request("POST", "/", word)
    return link.getresponse().read()


def with_boto3(origin, word):
    import boto3

    keys = {"aws_access_key_id": "not-a-real-id", "aws_secret_access_key": "not-a-real-key"}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=origin, **keys)
    return bedrock.invoke_model(modelId="small", body=f'{{"word": "{word}"}}')["body"].read()


def with_google_genai(origin, word):
    from google import genai

    client = genai.Client(api_key="not-a-real-key", http_options={"base_url": origin})
    return client.models.generate_content(model="small", contents=word).text


if __name__ == "__main__":
    print(globals()[f"with_{sys.argv[1]}"](*sys.argv[2:]))
