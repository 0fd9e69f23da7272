// The runs of one test file: one for each test, inside one for what happens before, between and after them.
"use strict";

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const { setImmediate } = require("node:timers");

const { install, shared } = require("./capture.js");
const { ProxyWorker, placeholdersIn } = require("./worker.js");

const MODE = "RETAPE_TEST_MODE";
const MODES = ["replay", "record", "update", "accept", "missing"];
const ALLOWANCES = ["consequences", "unconsumed", "repeats"];
const OPTIONS = ["cassette", "order", "pace", "match", "allow", "local", "recordDatabases", "maxLiveCalls"];
const ADVICE = {
  blocked: "If it is a service of the test's own, list it in `local`. Else make this connection in a boundary().",
  out_of_order: 'If the order does not matter: configure({ order: "any" })',
};

/** For the runners' hooks, in milliseconds. The first waits for the proxy to start. */
const HOOK_TIMEOUT = 120_000;

class TestFile {
  isOpen = true;
  environment = process.env;
  options = {};
  #mode = process.env[MODE] || "replay";
  #folder;
  #runs = [];
  #ready;
  #standIns = {};
  #restoreKeys;
  #occurrences = new Map();
  #anyPassed = false;

  /** Gives nothing inside a run of the `retape` command, which has the traffic already. */
  static start(file) {
    if (!shared.file && process.env.RETAPE_URL && (process.env.HTTPS_PROXY || process.env.https_proxy)) return undefined;
    install();
    shared.file = undefined;
    return (shared.file = new TestFile(file));
  }

  constructor(file) {
    if (!MODES.includes(this.#mode)) throw new Error(`retape: ${MODE} must be one of: ${MODES.join(", ")}.`);
    this.#folder = path.join(path.dirname(file), "cassettes", path.parse(file).name);
    this.worker = new ProxyWorker(this.#mode, this.#environ());
    if (this.#mode !== "record" && fs.existsSync(this.#folder)) {
      // A client that is built on import wants its key now.
      const found = Object.entries(placeholdersIn(this.#folder, this.#environ()));
      this.#standIns = Object.fromEntries(found.filter(([name]) => !process.env[name]));
    }
    this.#restoreKeys = assign(this.#standIns);
    this.#ready = this.#beginOuterRun();
    this.#ready.catch(() => {}); // Each test reports it.
  }

  /** Which hooks run depends on which tests are chosen, so these calls may come in any order, or never. */
  async #beginOuterRun() {
    await this.#begin(path.join(this.#folder, "fixture.hooks.tape"), { allow: "unconsumed" }, true);
    process.env.RETAPE_URL = this.worker.url;
    await this.worker.order("filtered", { problem: "Node cannot stop its own system calls", tell: false });
  }

  /** `names` are those of the test's suites, and its own. `test` is the same object when it is retried. */
  async beginTest(names, test) {
    await reported(async () => {
      await this.#ready;
      if (this.#runs.length > 1) await this.#finish(false); // It was skipped, and its hooks with it.
      const options = (typeof this.options === "function" ? this.options(names.join(" > ")) : this.options) ?? {};
      const key = JSON.stringify(names);
      const namesakes = this.#occurrences.get(key) ?? [];
      if (!namesakes.includes(test)) this.#occurrences.set(key, [...namesakes, test]);
      const occurrence = this.#occurrences.get(key).indexOf(test);
      const cassette = options.cassette
        ? path.join(this.#folder, "..", `${options.cassette.replace(/\.tape$/, "")}.tape`)
        : path.join(this.#folder, fileName(occurrence ? [...names, occurrence + 1] : names));
      const { opening } = await this.#begin(cassette, options, false);
      if (opening.problem) {
        await this.#finish(false);
        throw new Error(opening.problem);
      }
    });
  }

  /** Rejects if the test diverged, whether or not it noticed. */
  async finishTest(passed) {
    if (this.#runs.length < 2) return;
    this.#anyPassed ||= passed;
    await reported(async () => {
      const problem = await this.#finish(passed);
      if (problem) throw new Error(problem);
    });
  }

  /** If no test passed, a hook may have failed, so what the hooks recorded is not kept. */
  async close() {
    if (!this.isOpen) return;
    await reported(async () => {
      try {
        await this.#ready;
        if (this.#runs.length > 1) await this.#finish(false);
        this.isOpen = false;
        const problem = await this.#finish(this.#anyPassed);
        if (problem) throw new Error(`outside the tests: ${problem}`);
      } finally {
        this.isOpen = false;
        this.#restoreKeys();
        await this.worker.close();
      }
    });
  }

  async url() {
    await this.#ready;
    return this.worker.url;
  }

  /** What leads a subprocess to the proxy, while there is a run. */
  variables() {
    const run = this.isOpen ? this.#runs.at(-1) : undefined;
    return run && { ...run.opening.variables, RETAPE_URL: this.worker.url };
  }

  /** Gives a tunnel for `socket`, or nothing if it may go to `target` itself. Rejects if it may not connect. */
  async open(target, socket) {
    await this.#ready;
    const ended = new Error("the test file has ended, and its process stays offline");
    if (!this.isOpen) throw ended;
    const asked = await this.worker.ask("way", ...target);
    asked.socket.destroy();
    if (!this.isOpen) throw ended; // With no run, the worker lets everything pass.
    const run = this.#runs.at(-1);
    const [way] = asked.answer;
    run.connected = true;
    if (way === "direct") return undefined;
    if (way !== "tunnel") throw new Error(run.opening.replays ? "blocked in replay" : "nothing listens there");
    const joined = await this.worker.ask("join", ...target);
    if (!joined.answer) throw ended;
    run.sockets.add(socket.once("close", () => run.sockets.delete(socket)));
    return joined.socket;
  }

  async #begin(cassette, options, fixture) {
    const order = { cassette, flags: flagsOf(options), environ: this.#environ(), fixture };
    const opening = await this.worker.order("begin", order);
    // The outer run leaves the keys as they are, since a test may be recorded with them.
    const run = { cassette, opening, fixture, sockets: new Set(), restore: assign(fixture ? {} : opening.placeholders) };
    for (const line of opening.live ?? []) say(`LIVE: ${line}`);
    this.#runs.push(run);
    return run;
  }

  /** Today's variables, with any that a setup file has loaded since, but without the stand-ins for keys. */
  #environ() {
    const own = Object.entries(process.env).filter(([name, value]) => this.#standIns[name] !== value);
    return Object.fromEntries(own.filter(([name]) => name !== MODE && name !== "RETAPE_URL"));
  }

  /** Gives the reason for which the run fails its test, if it does. */
  async #finish(passed) {
    const run = this.#runs.at(-1);
    let answer;
    try {
      answer = await this.worker.order("finish", { passed });
    } finally {
      this.#runs.pop();
      run.restore();
      // The worker closes a run's connections, so no pool may keep one for the next test.
      await Promise.all([...run.sockets].map((each) => new Promise((done) => each.once("close", done).destroy())));
      await new Promise((done) => setImmediate(done));
    }
    const cassette = shown(run.cassette);
    for (const warning of answer.warnings ?? []) say(`warning: ${cassette}: ${warning}`);
    if (answer.location && !answer.events && !run.connected && !run.fixture) {
      fs.rmSync(answer.location, { force: true }); // A test that makes no call needs no cassette.
    } else if (answer.location === run.cassette) say(`recorded ${cassette}`);
    else if (answer.location) say(`${cassette} is unchanged, as its test did not pass. The new run is ${shown(answer.location)}`);
    if (answer.update?.status === "updated") say(`updated ${cassette}`);
    if (answer.accepted) say(`accepted the new prompts in ${cassette}`);
    if (answer.unseen) say(`the model never saw today's prompts in ${cassette}. To ask it, set ${MODE}=update`);

    if (run.opening.problem) return run.opening.problem;
    if (answer.problems?.length) return [`${cassette} was not updated.`, ...answer.problems].join("\n  ");
    if (!answer.divergence) return undefined;
    if (run.opening.missing) return `${cassette} does not exist. To record it, run the test with ${MODE}=record`;
    const lines = [answer.divergence, `cassette: ${cassette}`, ADVICE[answer.reason]];
    lines.push(`If this change is intended, run the test with ${MODE}=update`);
    lines.push(`To start over, with every real effect: ${MODE}=record`);
    return lines.filter(Boolean).join("\n  ");
  }
}

function configure(options) {
  if (typeof options !== "function") flagsOf(options);
  if (shared.file) shared.file.options = options;
  else if (!process.env.RETAPE_URL) {
    throw new Error("retape: configure() needs retape-client/vitest, /jest or /node-test to be loaded first.");
  }
}

/** The options, as the worker takes them. */
function flagsOf(options) {
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new Error(`configure() has no option ${unknown}. It takes: ${OPTIONS.join(", ")}.`);
  const match = String(options.match ?? "exact").replace("behavior", "behaviour");
  if (match !== "exact" && match !== "behaviour") throw new Error('match in configure() must be "exact" or "behaviour".');
  const allow = [options.allow ?? []].flat();
  const calls = allow.filter((each) => !ALLOWANCES.includes(each));
  if (!calls.every((each) => String(each).includes(" "))) {
    throw new Error(`allow in configure() takes ${ALLOWANCES.join(", ")} and "METHOD host/path".`);
  }
  return {
    match,
    allow,
    calls,
    order: allow.includes("unconsumed") ? "any" : options.order, // or a later step would wait for the one left out
    pace: options.pace?.toString(),
    local: options.local && [options.local].flat().map(String),
    record_databases: options.recordDatabases?.toString(),
    max_live_calls: options.maxLiveCalls ?? 200,
    allow_remote_tools: false,
  };
}

/** A name of plain words stands as it is. Any other is shortened, and told from its like by a digest. */
function fileName(names) {
  const [first] = names;
  if (names.length === 1 && /^(?=.{5,76}$)[a-z0-9]+( [a-z0-9]+)*$/.test(first)) return `${first.replaceAll(" ", "_")}.tape`;
  const readable = names.join("-").replace(/\W+/g, "-").slice(0, 64).replace(/^-|-$/g, "");
  return `${readable || "test"}-${createHash("sha256").update(JSON.stringify(names)).digest("hex").slice(0, 10)}.tape`;
}

/** Sets variables, and gives a function that puts back those which nothing has changed since. */
function assign(values) {
  const before = { ...process.env };
  Object.assign(process.env, values);
  return () => {
    for (const name of Object.keys(values).filter((each) => process.env[each] === values[each])) {
      if (name in before) process.env[name] = before[name];
      else delete process.env[name];
    }
  };
}

/** A failure's stack would show only this package, so it has none. */
async function reported(work) {
  try {
    await work();
  } catch (cause) {
    const error = new Error(`retape: ${printable(cause.message)}`);
    throw Object.assign(error, { stack: `Error: ${error.message}` });
  }
}

function printable(text) {
  return text.replace(/[^\P{Cc}\n]/gu, "\ufffd");
}

function shown(file) {
  const relative = path.relative(process.cwd(), file);
  return relative.startsWith("..") ? file : relative;
}

function say(line) {
  process.stderr.write(`retape: ${printable(line)}\n`);
}

const CONCURRENT =
  "retape: tests of one file cannot run at once, as their calls could not be told apart. Files can: split this one.";

module.exports = { CONCURRENT, HOOK_TIMEOUT, TestFile, configure };
