// Runs before each script: gives it `tools` and `console`, and reports to engine.py.
// A script can tamper with all of this, so no limit is enforced here.
(() => {
  const { hostSend, hostReceive: receive } = globalThis;
  delete globalThis.hostSend;
  delete globalThis.hostReceive;
  const { parse, stringify } = JSON;
  const AsyncFunction = (async () => {}).constructor;
  const HEADER_LINES = 2; // What the constructor puts before the body.
  const waiting = new Map();
  let calls = 0;

  // The engine hides why a host function failed. If an empty message passes, the stack has room.
  function send(kind, payload) {
    try {
      hostSend(kind, payload);
    } catch {
      try {
        hostSend("probe", "");
      } catch {
        throw new RangeError("it recursed too deeply: the call stack is exhausted");
      }
      throw new InternalError("out of memory");
    }
  }

  // Left alone, JSON.stringify would drop these, or write null or {} for them.
  function strictly(key, value) {
    const kind = typeof value;
    if (kind === "string") return value.toWellFormed();
    let found;
    if (kind === "function" || kind === "symbol" || kind === "bigint") found = `a ${kind}`;
    else if (kind === "number" && !Number.isFinite(value)) found = value;
    else if (value instanceof Promise) found = "a Promise that was not awaited";
    else if (value instanceof Map || value instanceof Set) found = `a ${value.constructor.name}`;
    else if (value instanceof Error) return { name: value.name, message: value.message, ...value };
    else return value;
    throw new TypeError(key === "" ? `it is ${found}` : `"${key}" is ${found}`);
  }

  function toJson(value, subject) {
    try {
      return stringify(value, strictly) ?? "null";
    } catch (error) {
      throw error instanceof TypeError ? new TypeError(`${subject} not JSON: ${error.message}`) : error;
    }
  }

  function show(value) {
    if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
    try {
      return stringify(value instanceof Map || value instanceof Set ? [...value] : value);
    } catch {
      return Object.prototype.toString.call(value);
    }
  }

  const sendText = (kind, text) => send(kind, stringify(text.toWellFormed()));
  const log = (...values) => void sendText("log", values.map(show).join(" "));

  const tool = (name) => (args = {}) =>
    new Promise((resolve, reject) => {
      send("call", `[${stringify(name)},${toJson(args, "the arguments are")}]`);
      waiting.set(++calls, { resolve, reject });
    });

  function fail(prefix, error) {
    if (error instanceof InternalError && error.message === "out of memory") return send("memory", "");
    const line = /<input>:(\d+)/.exec(error?.stack ?? "");
    const place = line ? ` (line ${line[1] - HEADER_LINES})` : "";
    // With no room left to build an error, the engine throws null.
    sendText(error === null ? "null" : "failed", `${prefix} ${show(error).slice(0, 2000)}${place}`);
  }

  async function start() {
    const { code, tools } = parse(receive());
    const named = Object.setPrototypeOf(Object.fromEntries(tools.map((n) => [n, tool(n)])), null);
    // Another name goes to the gateway too, whose refusal says more than "not a function".
    const isProbe = (name) => typeof name === "symbol" || name === "then" || name === "toJSON";
    globalThis.tools = new Proxy(named, {
      get: (_, name) => named[name] ?? (isProbe(name) ? undefined : tool(name)),
    });
    globalThis.console = { log, info: log, warn: log, error: log, debug: log };
    let stage = "the script does not compile:";
    try {
      const script = new AsyncFunction(code);
      stage = "the script threw";
      const value = await script();
      stage = "the script ended with";
      send("returned", toJson(value, "the return value is"));
    } catch (error) {
      try {
        fail(stage, error);
      } catch {
        sendText("failed", `${stage} a value that cannot be shown`);
      }
    }
  }

  function deliver() {
    const { id, result, error } = parse(receive());
    const { resolve, reject } = waiting.get(id);
    waiting.delete(id);
    if (error) reject(Object.assign(new Error(error.message), error));
    else resolve(result);
  }

  Object.defineProperty(globalThis, "__host", { value: Object.freeze({ start, deliver }) });
})();
