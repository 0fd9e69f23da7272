// The client of the exchange that docs/boundaries.md specifies.
"use strict";

const http = require("node:http");
const { json } = require("node:stream/consumers");

class BoundaryError extends Error {
  name = "BoundaryError";
}

class Miss extends BoundaryError {
  name = "Miss";
}

/** One request, on a connection of its own. node:http sends a URL's credentials, where fetch would refuse the URL. */
async function post(base, route, document) {
  const body = JSON.stringify(document);
  let response, answer;
  try {
    const url = new URL(`/_retape/${route}`, base);
    response = await new Promise((resolve, reject) =>
      http.request(url.href, { method: "POST", agent: false }, resolve).on("error", reject).end(body),
    );
    if (response.statusCode === 204) return void response.resume();
    answer = await json(response);
  } catch (cause) {
    throw new BoundaryError(`Retape does not answer: ${cause.message}. Outside a run, unset RETAPE_URL.`, { cause });
  }
  if (response.statusCode === 200) return answer;
  const message = answer.message ?? `Retape refused the call: ${response.statusCode}.`;
  throw new (message.includes("replay diverged") ? Miss : BoundaryError)(message);
}

module.exports = { BoundaryError, Miss, post };
