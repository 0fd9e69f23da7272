// Puts this process's connections, and the processes and threads that it starts, under the test file's runs.
//
// Nothing is ever put back: a timer that outlives the last test must not find the network open.
"use strict";

const childProcess = require("node:child_process");
const { syncBuiltinESMExports } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const tls = require("node:tls");
const threads = require("node:worker_threads");

// Jest loads this module anew for each test file, but not Node's own, so the state is kept on one of those.
const shared = (net[Symbol.for("retape.capture")] ??= { connect: net.Socket.prototype.connect, installed: false });

function install() {
  if (shared.installed) return;
  shared.installed = true;
  net.Socket.prototype.connect = connect;
  trustTheProxy();
  passVariablesOn();
  syncBuiltinESMExports();
}

/** Every client ends here, whether or not it reads the proxy variables. */
function connect(...given) {
  const list = Array.isArray(given[0]) ? given[0] : given;
  const [first, second] = list;
  let options = { port: first, host: typeof second === "string" ? second : undefined };
  if (first !== null && typeof first === "object") options = first;
  else if (typeof first === "string" && !(Number(first) >= 0)) options = { path: first };

  const { file } = shared;
  const port = Number(options.port);
  const target = options.path ? ["unix", path.resolve(options.path), 0] : ["tcp", options.host || "localhost", port];
  const isLeftAlone = options.path
    ? !file?.isOpen || process.platform === "win32" || options.path.startsWith("\0")
    : !(port > 0 && port < 65536) || file?.worker.listensOn(options.host, port);
  if (isLeftAlone) return shared.connect.apply(this, given);

  if (this.destroyed) {
    this._handle = null;
    this._undestroy();
  }
  const callback = list.find((item) => typeof item === "function");
  if (callback) this.once("connect", callback);
  this.connecting = true; // Writes now wait for the "connect" event.
  route(this, file, target, options).catch((cause) => {
    const [, address] = target;
    const error = new Error(`connect ECONNREFUSED ${address}:${target[2]} (retape: ${cause.message})`);
    this.destroy(Object.assign(error, { code: "ECONNREFUSED", syscall: "connect", address, port }));
  });
  return this;
}

async function route(socket, file, target, options) {
  if (!file) throw new Error("no test was running when this process started");
  const tunnel = await file.open(target, socket);
  if (tunnel) {
    const port = await relayTo(tunnel, socket);
    options = { ...options, path: undefined, host: "127.0.0.1", port, family: 4, localAddress: undefined };
  }
  if (socket.destroyed) return;
  socket.connecting = false;
  shared.connect.call(socket, options);
}

/** A TLS socket cannot take over the tunnel's handle, so it dials a port that serves it alone. */
function relayTo(tunnel, socket) {
  return new Promise((resolve, reject) => {
    let joined = false;
    const relay = net.createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
      joined = true;
      relay.close();
      near.unref().on("error", () => tunnel.destroy());
      tunnel.on("error", () => near.destroyed || near.resetAndDestroy());
      near.pipe(tunnel.unref()).pipe(near);
    });
    const abandon = () => joined || (relay.close(), tunnel.destroy());
    relay.on("error", reject).listen({ host: "127.0.0.1", port: 0, exclusive: true }, () => {
      resolve(relay.address().port);
      if (socket.destroyed) abandon();
      else socket.once("close", abandon);
    });
  });
}

/** NODE_EXTRA_CA_CERTS is read only as Node starts, so the CA is added just before each handshake. */
function trustTheProxy() {
  const start = tls.TLSSocket.prototype._start;
  tls.TLSSocket.prototype._start = function (...given) {
    const certificate = shared.file?.worker.certificate;
    if (certificate) this._handle?._secureContext?.context.addCACert(certificate);
    return start.apply(this, given);
  };
}

function passVariablesOn() {
  const spawn = childProcess.ChildProcess.prototype.spawn;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    if (!shared.startingRetape) {
      const own = Object.fromEntries(options.envPairs.map((pair) => pair.split(/(?<!^)=(.*)/s)));
      options.envPairs = Object.entries(environment(own)).map((pair) => pair.join("="));
    }
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const original = childProcess[name];
    childProcess[name] = (command, ...rest) => {
      if (shared.startingRetape) return original(command, ...rest);
      const options = rest.find((item) => item && !Array.isArray(item));
      return original(command, ...rest.filter(Array.isArray), { ...options, env: environment(options?.env) });
    };
  }
  threads.Worker = class Worker extends threads.Worker {
    constructor(source, options) {
      super(source, { ...options, env: environment(options?.env === threads.SHARE_ENV ? undefined : options?.env) });
    }
  };
}

function environment(given) {
  const own = given ?? shared.file?.environment ?? process.env;
  const added = shared.file?.variables() ?? offlineVariables();
  const flags = added.NODE_OPTIONS.includes(own.NODE_OPTIONS ?? "") ? [] : [own.NODE_OPTIONS];
  return { ...own, ...added, NODE_OPTIONS: [...flags, added.NODE_OPTIONS].join(" ") };
}

/** For a process that starts while there is no run. Nothing can listen on port 0. */
function offlineVariables() {
  const names = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "RETAPE_URL"];
  return {
    ...Object.fromEntries(names.map((name) => [name, "http://127.0.0.1:0"])),
    NO_PROXY: "",
    no_proxy: "",
    NODE_OPTIONS: `--require ${JSON.stringify(path.join(__dirname, "offline.js"))}`,
  };
}

module.exports = { install, shared };
