// The same agent behind Express. Usage: PORT=8000 node with_express.mjs
import { get } from "node:http";
import { text } from "node:stream/consumers";

import express from "express";
import { middleware } from "retape-client";

const { OPENAI_API_KEY, OPENAI_BASE_URL, PORT = 8000, SHOP_URL, SIGNATURE = "The shop" } = process.env;

const app = express();
app.use(middleware());
app.use(express.json());

async function shop(path) {
  const response = await new Promise((resolve, reject) => get(SHOP_URL + path, resolve).on("error", reject));
  if (response.statusCode !== 200) throw new Error(`the shop answered ${response.statusCode}`);
  return text(response);
}

async function ask(messages) {
  const response = await fetch(`${OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "gpt-4o-mini", messages }),
  });
  return (await response.json()).choices[0].message.content;
}

const policy = await shop("/policy");

app.post("/chat", async (request, response) => {
  const messages = [
    { role: "system", content: policy },
    { role: "user", content: request.body.text },
  ];
  const search = new URLSearchParams({ about: await ask(messages) });
  messages.push({ role: "user", content: await shop(`/orders?${search}`) });
  const reply = await ask(messages);
  if (!request.body.stream) return response.json({ reply, from: SIGNATURE });
  response.type("text/event-stream");
  for (const word of reply.split(/(?= )/)) response.write(`data: ${JSON.stringify({ text: word })}\n\n`);
  response.end(`data: ${JSON.stringify({ from: SIGNATURE })}\n\n`);
});

// As behind any proxy, the server must not be the first to close an idle connection.
app.listen(PORT).keepAliveTimeout = 65_000;
