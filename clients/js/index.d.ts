/** The part of Node's `IncomingMessage` that the middleware reads. */
export interface InboundRequest {
  headers: Record<string, string | string[] | undefined>;
}

/**
 * Tells Retape which inbound request each outbound call is made for: `app.use(middleware())`.
 * Call it before you make API clients, which may keep the `fetch` that they found. Without Retape it changes nothing.
 */
export function middleware(): <T>(request: InboundRequest, response: unknown, next: () => T) => T;

/** Keeps this request's cassette as a failure, whatever `--sample` says. It never rejects. */
export function keep(reason?: string): Promise<void>;

export type BoundaryKind = "tool" | "state" | "retrieval" | "model" | "clock" | "random" | "id" | "input" | "output";

/**
 * Wraps a function whose arguments and result are JSON values. A recording keeps them, or the error. In replay the
 * body never runs. Outside a run it is a plain call. A changed `version` is a divergence.
 */
export function boundary<This, Arguments extends unknown[], Result>(
  kind: BoundaryKind,
  name: string,
  body: (this: This, ...given: Arguments) => Result,
  options?: { version?: number },
): (this: This, ...given: Arguments) => Promise<Awaited<Result>>;

/** A boundary's call could not be recorded or replayed. */
export class BoundaryError extends Error {}

/** The cassette has no answer to this call, so the run has diverged. */
export class Miss extends BoundaryError {}

export type Allowance = "consequences" | "unconsumed" | "repeats" | `${string} ${string}`;

export interface CassetteOptions {
  /** The cassette's name below `cassettes/`. Tests that make the same calls can share one. */
  cassette?: string;
  /** The settings of these names. */
  order?: "strict" | "any";
  pace?: string | number;
  local?: number | string | (number | string)[];
  recordDatabases?: boolean;
  /** With "behaviour", a reworded prompt gets its recorded answer. */
  match?: "exact" | "behaviour" | "behavior";
  /** "METHOD host/path" lets an update send new calls like that one for real. */
  allow?: Allowance | Allowance[];
  /** The cap on live model calls in this file's update: 200 by default. */
  maxLiveCalls?: number;
}

/** Sets the options for this file's tests. A function is given each test's name, as "suite > test". */
export function configure(options: CassetteOptions | ((test: string) => CassetteOptions | undefined)): void;
