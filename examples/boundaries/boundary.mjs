// A boundary for JavaScript, on the exchange that docs/boundaries.md specifies. Copy it into your project.
import { AsyncLocalStorage } from "node:async_hooks";
import { request } from "node:http";
import { json } from "node:stream/consumers";

const enclosing = new AsyncLocalStorage();

async function post(route, document) {
  // node:http sends the credentials of a URL as Basic authorization, where fetch would refuse the URL.
  const url = new URL(`/_retape/${route}`, process.env.RETAPE_URL);
  const response = await new Promise((resolve, reject) =>
    request(url, { method: "POST", agent: false }, resolve).on("error", reject).end(JSON.stringify(document)),
  );
  if (response.statusCode === 204) return response.resume();
  const answer = await json(response);
  if (response.statusCode !== 200) throw new Error(answer.message);
  return answer;
}

/** Wraps a function whose arguments and result are JSON values. In replay its body never runs. */
export function boundary(kind, name, body, { version = 1 } = {}) {
  return async (...args) => {
    if (!process.env.RETAPE_URL || enclosing.getStore()?.running) return body(...args);
    const route = `calls/${encodeURIComponent(name)}?caller=${process.pid}`;
    const answer = await post(route, { kind, version, arguments: args });
    if ("error" in answer) throw Object.assign(new Error(answer.error.message), { name: answer.error.type });
    if ("result" in answer) return answer.result;

    const call = { running: true };
    let outcome;
    try {
      outcome = { result: (await enclosing.run(call, body, ...args)) ?? null };
      return outcome.result;
    } catch (error) {
      outcome = { error: { type: error?.name ?? "Error", message: String(error?.message ?? error) } };
      throw error;
    } finally {
      call.running = false;
      await post(`results/${answer.call}`, outcome);
    }
  };
}
