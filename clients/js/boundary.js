// Records and replays the calls of a function, for what the proxy cannot see.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { types } = require("node:util");

const { shared } = require("./capture.js");
const { BoundaryError, post } = require("./exchange.js");

const BUILT_IN = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };

const enclosing = new AsyncLocalStorage();

function boundary(kind, name, body, { version = 1 } = {}) {
  if (typeof kind !== "string" || typeof name !== "string" || typeof body !== "function") {
    throw new TypeError('boundary() takes a kind, a name and a function: boundary("tool", "refund", refund)');
  }
  return async function (...given) {
    const base = shared.file ? await shared.file.url() : process.env.RETAPE_URL;
    if (!base || enclosing.getStore()?.running) return body.apply(this, given);
    const route = `calls/${encodeURIComponent(name)}?caller=${process.pid}`;
    const answer = await post(base, route, { kind, version, arguments: asJson(given, name, { exact: false }) });
    if ("error" in answer) throw rebuilt(answer.error);
    if (!("call" in answer)) return answer.undefined ? undefined : answer.result;

    const call = { running: true };
    let outcome;
    try {
      const result = await enclosing.run(call, () => body.apply(this, given));
      outcome = result === undefined ? { result: null, undefined: true } : { result: asJson(result, name, { exact: true }) };
      return result;
    } catch (error) {
      outcome = { error: described(error) };
      throw error;
    } finally {
      call.running = false;
      await post(base, `results/${answer.call}`, outcome);
    }
  };
}

/** Refuses a value that JSON would lose. With `exact`, also one that would come back as another type. */
function asJson(value, name, { exact }) {
  const text = JSON.stringify(value, function (key, spelled) {
    const each = exact ? this[key] : spelled;
    const isObject = typeof each === "object" && each !== null && !Array.isArray(each);
    const isLost = exact
      ? typeof each === "function" || (isObject && Object.getPrototypeOf(Object.getPrototypeOf(each) ?? Object.prototype))
      : types.isMap(each) || types.isSet(each) || types.isRegExp(each) || types.isAnyArrayBuffer(each);
    if (isLost || typeof each === "bigint" || (typeof each === "number" && !Number.isFinite(each))) {
      const what = typeof each === "number" ? each : `a value of type ${each.constructor?.name}`;
      throw new BoundaryError(`the boundary ${name} cannot keep ${what}. Take and return JSON values.`);
    }
    return spelled;
  });
  return JSON.parse(text);
}

function described(error) {
  const isPlain = ([, value]) => ["string", "number", "boolean"].includes(typeof value);
  const attributes = Object.fromEntries(Object.entries(typeof error === "object" ? (error ?? {}) : {}).filter(isPlain));
  return { type: String(error?.name ?? "Error"), message: String(error?.message ?? error), attributes };
}

function rebuilt({ type = "Error", message, attributes }) {
  const error = new (Object.hasOwn(BUILT_IN, type) ? BUILT_IN[type] : Error)(message);
  for (const [key, value] of Object.entries({ ...attributes, ...(error.name !== type && { name: type }) })) {
    Object.defineProperty(error, key, { value, writable: true, enumerable: true, configurable: true });
  }
  return error;
}

module.exports = { boundary };
