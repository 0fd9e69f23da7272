// Copies an inbound request's `traceparent`, and Retape's member of `tracestate`, to the calls that are made for it.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const http = require("node:http");

const { post } = require("./exchange.js");

const PARENT = /^[0-9a-f]{2}(-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2})/;
const MEMBER = /retape=[0-9a-f]{16}/;

const current = new AsyncLocalStorage();
let instrumented = false;

function middleware() {
  if (!process.env.RETAPE_URL) return (request, response, next) => next();
  if (!instrumented) instrumentClients();
  return (request, response, next) => {
    const parent = PARENT.exec(request.headers.traceparent ?? "");
    const member = MEMBER.exec(request.headers.tracestate ?? "");
    const context = parent && member ? { traceparent: `00${parent[1]}`, tracestate: member[0] } : undefined;
    // Their events come from the connection, which is in no request's context, or in that of an earlier one.
    for (const emitter of [request, response]) {
      const emit = emitter?.emit;
      if (emit) emitter.emit = (...given) => current.run(context, () => emit.apply(emitter, given));
    }
    return current.run(context, next);
  };
}

async function keep(reason = "") {
  if (!current.getStore()) return;
  try {
    const document = { kind: "output", arguments: { reason: String(reason) } };
    const answer = await post(process.env.RETAPE_URL, `calls/retape.keep?caller=${process.pid}.keep`, document);
    if ("call" in answer) await post(process.env.RETAPE_URL, `results/${answer.call}`, { result: null });
  } catch {
    // A mark that is lost must not fail the request.
  }
}

/** The headers to add to a call that has those that `get` gives. What a tracer has set stays. */
function additions(get) {
  const context = current.getStore();
  const added = [];
  if (context && !get("traceparent")) added.push(["traceparent", context.traceparent]);
  if (context && !MEMBER.test(get("tracestate") ?? "")) added.push(["tracestate", context.tracestate]);
  return added;
}

function instrumentClients() {
  instrumented = true;

  // node:http and node:https, and so axios, got, node-fetch and the AWS SDK.
  const addRequest = http.Agent.prototype.addRequest;
  http.Agent.prototype.addRequest = function (request, ...rest) {
    if (!request.headersSent) {
      for (const [name, value] of additions((each) => request.getHeader(each))) request.appendHeader(name, value);
    }
    return addRequest.call(this, request, ...rest);
  };

  const fetch = globalThis.fetch;
  globalThis.fetch = async function (input, init) {
    if (!current.getStore()) return fetch(input, init);
    const headers = new Headers(init?.headers ?? input?.headers);
    for (const [name, value] of additions((each) => headers.get(each))) headers.append(name, value);
    // The options may be a Request, whose fields a spread would lose.
    const options = new Proxy({}, { get: (_, name) => (name === "headers" ? headers : init?.[name]) });
    return fetch(input, init instanceof Request ? options : { ...init, headers });
  };

  // The undici package, and a `fetch` that a client took before it was wrapped.
  subscribe("undici:request:create", ({ request }) => {
    if (!current.getStore()) return;
    const fields = Array.isArray(request.headers) ? request.headers : String(request.headers).split(/: |\r\n/);
    const get = (name) => fields.filter((_, at) => at % 2 && String(fields[at - 1]).toLowerCase() === name).join();
    for (const [name, value] of additions(get)) request.addHeader(name, value);
  });
}

module.exports = { keep, middleware };
