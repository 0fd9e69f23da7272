// The Vercel AI SDK, on the Responses API.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const weatherUrl = process.env.WEATHER_URL ?? "http://127.0.0.1:8765";
const openai = createOpenAI({
  baseURL: process.env.OPENAI_BASE_URL ?? `${weatherUrl}/v1`,
  apiKey: process.env.OPENAI_API_KEY ?? "none",
});

const getWeather = tool({
  description: "The weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  async execute({ city }) {
    const units = process.env[`${city.toUpperCase()}_UNITS`] ?? "metric";
    const answer = await fetch(`${weatherUrl}/weather?${new URLSearchParams({ city, units })}`);
    if (!answer.ok) throw new Error(await answer.text());
    return answer.text();
  },
});

const result = streamText({
  model: openai("gpt-4.1-mini"),
  system: `You report the weather. Today is ${new Date().toDateString()}. Request made at ${new Date().toISOString()}.`,
  prompt: "Is it warmer in Oslo or in Lisbon?",
  tools: { getWeather },
  stopWhen: stepCountIs(3),
});
for await (const text of result.textStream) process.stdout.write(text);
console.log();
