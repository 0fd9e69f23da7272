// Sends every TCP connection of a Node process through the proxy that HTTPS_PROXY names.
//
// Node 20 ignores the proxy variables, and http2 and custom agents do so in every version. All of them end
// in Socket.prototype.connect, so that is the one place to step in.
"use strict";

const net = require("node:net");

const connect = net.Socket.prototype.connect;
const proxy = parseProxy(process.env.HTTPS_PROXY);

function parseProxy(text) {
  try {
    const url = new URL(text);
    const login = `${decodeURIComponent(url.username)}:${decodeURIComponent(url.password)}`;
    return {
      host: url.hostname.replace(/^\[|\]$/g, ""),
      port: Number(url.port || 80),
      header: login === ":" ? "" : `Proxy-Authorization: Basic ${Buffer.from(login).toString("base64")}\r\n`,
    };
  } catch {
    return null;
  }
}

// connect() takes (options), (port, host) or (path), each with a callback; net.connect() passes them as a list.
function parseArguments(given) {
  const list = Array.isArray(given[0]) ? given[0] : given;
  const callback = list.find((item) => typeof item === "function");
  const [first, second] = list;
  if (first !== null && typeof first === "object") return [first, callback];
  return [{ port: first, host: typeof second === "string" ? second : undefined }, callback];
}

// Calls back with a socket that leads to host:port, or with null if the proxy would not open one.
function openTunnel(host, port, done) {
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const tunnel = new net.Socket({ allowHalfOpen: true });
  let head = Buffer.alloc(0);
  const fail = () => finish(null);
  const finish = (result) => {
    tunnel.off("readable", read).off("end", fail).off("close", fail);
    if (!result) tunnel.destroy();
    done(result);
  };
  const read = () => {
    head = Buffer.concat([head, tunnel.read() ?? Buffer.alloc(0)]);
    const end = head.indexOf("\r\n\r\n");
    if (end < 0) return;
    if (end + 4 < head.length) tunnel.unshift(head.subarray(end + 4));
    finish(/^HTTP\/1\.[01] 2/.test(head.toString("latin1", 0, 12)) ? tunnel : null);
  };
  tunnel.on("error", () => {}).on("readable", read).on("end", fail).on("close", fail);
  connect.call(tunnel, { host: proxy.host, port: proxy.port, noDelay: true });
  tunnel.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n${proxy.header}\r\n`);
  return tunnel;
}

// A TLS socket owns its handle and cannot take over the tunnel's, so it dials a relay that serves it alone.
// The relay never keeps the process alive: that stays the choice of the agent's own socket.
function joinThroughRelay(socket, tunnel, options) {
  const relay = net.createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    relay.close();
    near.unref().on("error", () => tunnel.destroy());
    tunnel.unref().on("error", () => near.destroyed || near.resetAndDestroy());
    near.pipe(tunnel).pipe(near);
  });
  socket.once("close", () => relay.close());
  relay.on("error", (error) => socket.destroy(error));
  relay.listen({ host: "127.0.0.1", port: 0, exclusive: true }, () => {
    if (socket.destroyed) return relay.close();
    const local = { host: "127.0.0.1", port: relay.address().port, family: 4, localAddress: undefined };
    socket.connecting = false;
    connect.call(socket, { ...options, ...local });
  });
}

function connectThroughProxy(...given) {
  const [options, callback] = parseArguments(given);
  const host = options.host || "localhost";
  const port = Number(options.port);
  const isTcp = !options.path && Number.isInteger(port) && port > 0 && port < 65536;
  if (!isTcp || (host === proxy.host && port === proxy.port)) return connect.apply(this, given);

  if (this.destroyed) {
    this._handle = null;
    this._undestroy();
  }
  if (callback) this.once("connect", callback);
  this.connecting = true; // Writes now wait for the "connect" event.
  const abandon = () => tunnel.destroy();
  const tunnel = openTunnel(host, port, (opened) => {
    if (opened) return joinThroughRelay(this, opened, options);
    const details = { code: "ECONNREFUSED", syscall: "connect", address: host, port };
    this.destroy(Object.assign(new Error(`connect ECONNREFUSED ${host}:${port}`), details));
  });
  this.once("close", abandon).once("connect", () => this.off("close", abandon));
  return this;
}

if (proxy) net.Socket.prototype.connect = connectThroughProxy;
