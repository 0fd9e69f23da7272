// Gives a `node --test` test a run of its own on `retape serve`, whose address is in RETAPE_SERVICE.
import { execFile } from "node:child_process";
import { promisify } from "node:util";

const service = process.env.RETAPE_SERVICE ?? "http://127.0.0.1:8080";
const execute = promisify(execFile);

async function post(path, body) {
  const headers = process.env.RETAPE_TOKEN ? { authorization: `Bearer ${process.env.RETAPE_TOKEN}` } : {};
  const answer = await fetch(service + path, { method: "POST", headers, body: JSON.stringify(body) });
  const document = await answer.json();
  if (!answer.ok) throw new Error(document.error.message);
  return document;
}

// Runs a command against `cassette`, and gives its stdout. Throws if it diverged, even if it exited 0.
export async function runAgent(cassette, program, ...args) {
  const run = await post("/runs", { cassette });
  let output, failure;
  try {
    const variables = await execute("retape", ["env", "--proxy", run.proxy, "--format", "json"]);
    output = await execute(program, args, { env: { ...process.env, ...JSON.parse(variables.stdout) } });
  } catch (error) {
    failure = error;
  }
  const report = await post(`/runs/${run.runId}/finish`, { exitCode: failure ? 1 : 0 });
  if (report.firstDivergence) throw new Error(`diverged: ${JSON.stringify(report.firstDivergence)}`, { cause: failure });
  if (failure) throw failure;
  return output.stdout;
}
