// Starts the proxy that the pytest plugin also uses, and talks to it: orders on its stdin, questions on a port.
"use strict";

const childProcess = require("node:child_process");
const fs = require("node:fs");
const net = require("node:net");
const readline = require("node:readline");

const { shared } = require("./capture.js");
const { version } = require("./package.json");

const INSTALL = `Install Retape ${version} from its git URL: uv tool install git+URL (or pipx).`;
const NO_SUCH_COMMAND = 2;

/** Retape's own processes get the environment as it was, without the variables that lead to the proxy. */
function start(how, task, options) {
  shared.startingRetape = true;
  try {
    return childProcess[how]("retape", ["pytest-plugin", version, ...task], { windowsHide: true, ...options });
  } finally {
    shared.startingRetape = false;
  }
}

/** Stand-ins for the keys that the cassettes in `folder` were recorded with. The worker reports any failure. */
function placeholdersIn(folder, env) {
  const done = start("spawnSync", ["placeholders"], { env, input: JSON.stringify([[folder], true]) });
  return (done.status === 0 && JSON.parse(done.stdout).result?.[folder]) || {};
}

class ProxyWorker {
  certificate;
  url;
  #process;
  #pipes;
  #ports = [];
  #waiting = new Map();
  #number = 0;
  #failure;

  /** Only the program `live_worker` can dial. */
  constructor(mode, env) {
    const program = mode === "replay" || mode === "accept" ? "worker" : "live_worker";
    // On Linux it leaves the network, and a process that holds the fourth pipe looks at local ports for it.
    const fourth = process.platform === "linux" ? ["pipe"] : [];
    const task = [program, mode, String(process.pid), fourth.length ? "3" : "-1"];
    // Detached, it outlives a Ctrl-C for long enough to seal the recording.
    const child = start("spawn", task, { env, stdio: ["pipe", "pipe", "inherit", ...fourth], detached: true });
    this.#process = child;
    this.#pipes = (child.stdio ?? []).filter(Boolean);
    for (const pipe of this.#pipes) pipe.on("error", () => {}).unref?.();
    child.on("error", (error) => {
      const problem = error.code === "ENOENT" ? "is not on PATH" : `cannot be started (${error.code})`;
      this.#fail(`the \`retape\` command ${problem}, and retape-client needs it. ${INSTALL}`);
    });
    child.on("exit", () => this.#pipes[2]?.destroy());
    child.on("close", (code) => {
      const old = `the \`retape\` command on PATH is older than retape-client. ${INSTALL}`;
      this.#fail(code === NO_SUCH_COMMAND ? old : `the proxy's process ended with code ${code}. Its reason is on stderr.`);
    });
    if (child.stdout) readline.createInterface({ input: child.stdout }).on("line", (line) => this.#receive(line));
    this.started = this.#answer(0).then((greeting) => {
      this.#ports = [greeting.control, greeting.port];
      this.url = `http://127.0.0.1:${greeting.port}`;
      this.certificate = fs.readFileSync(greeting.certificate, "latin1");
    });
  }

  listensOn(host, port) {
    return host === "127.0.0.1" && this.#ports.includes(port) && !this.#failure;
  }

  async order(verb, details) {
    await this.started;
    const number = ++this.#number;
    this.#process.stdin.write(`${JSON.stringify({ verb, number, ...details })}\n`);
    return this.#answer(number);
  }

  /** Gives the answer, and the connection, which after `join` is the tunnel. */
  ask(...question) {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      const socket = new net.Socket({ allowHalfOpen: true });
      let received = Buffer.alloc(0);
      const ended = () => reject(new Error("the proxy's process has ended"));
      const read = () => {
        received = Buffer.concat([received, socket.read() ?? Buffer.alloc(0)]);
        const end = received.indexOf("\n") + 1;
        if (!end) return;
        socket.off("readable", read);
        if (end < received.length) socket.unshift(received.subarray(end)); // a server's greeting
        resolve({ answer: JSON.parse(received.toString("utf8", 0, end)), socket });
      };
      socket.on("readable", read).on("error", ended).on("end", ended);
      shared.connect.call(socket, { host: "127.0.0.1", port: this.#ports[0], noDelay: true });
      socket.write(`${JSON.stringify(question)}\n`);
    });
  }

  async close() {
    this.#process.stdin?.end();
    await this.#answer("none").catch(() => {});
  }

  #answer(number) {
    if (this.#failure) return Promise.reject(this.#failure);
    const answer = new Promise((resolve, reject) => this.#waiting.set(number, { resolve, reject }));
    this.#holdEventLoop();
    return answer;
  }

  #receive(line) {
    if (!line.startsWith("{")) return;
    const answer = JSON.parse(line);
    const waiter = this.#waiting.get(answer.number);
    this.#waiting.delete(answer.number);
    this.#holdEventLoop();
    if ("error" in answer) waiter?.reject(new Error(answer.error));
    else waiter?.resolve(answer);
  }

  #fail(message) {
    this.#failure ??= new Error(message);
    for (const { reject } of this.#waiting.values()) reject(this.#failure);
    this.#waiting.clear();
  }

  /** The worker keeps this process alive only while an answer is due. */
  #holdEventLoop() {
    for (const each of [this.#process, this.#process.stdout]) each?.[this.#waiting.size ? "ref" : "unref"]?.();
  }
}

module.exports = { ProxyWorker, placeholdersIn };
