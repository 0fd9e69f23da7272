import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { runAgent } from "./retape.mjs";

const agent = fileURLToPath(new URL("agent.mjs", import.meta.url));

test("a broken order is refunded", async () => {
  assert.match(await runAgent("refund", process.execPath, agent), /Refunded/);
});
