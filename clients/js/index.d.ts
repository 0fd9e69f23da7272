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
