"""What each Python example is asked to do, and its one tool."""

import os
from datetime import datetime

import httpx

MODEL = "gpt-4.1-mini"
QUESTION = "Is it warmer in Oslo or in Lisbon?"
INSTRUCTIONS = f"You report the weather. Today is {datetime.now():%A, %B %d, %Y}. Request made at {datetime.now()}."

WEATHER_URL = os.environ.get("WEATHER_URL", "http://127.0.0.1:8765")
os.environ.setdefault("OPENAI_BASE_URL", f"{WEATHER_URL}/v1")
os.environ.setdefault("OPENAI_API_KEY", "none")


def units_for(city: str) -> str:
    """Set LISBON_UNITS to change one argument of one tool call."""
    return os.environ.get(f"{city.upper()}_UNITS", "metric")


async def fetch_weather(city: str, units: str) -> str:
    async with httpx.AsyncClient(timeout=60) as client:
        answer = await client.get(f"{WEATHER_URL}/weather", params={"city": city, "units": units})
    return answer.raise_for_status().text


async def get_weather(city: str) -> str:
    """The weather in a city."""
    return await fetch_weather(city, units_for(city))
