// Gives each test a cassette. List it in vitest's `setupFiles`.
import { createRequire } from "node:module";
import { afterAll, afterEach, beforeEach, expect } from "vitest";

// Not imported, since Vite would then transform the package if it is linked.
const { CONCURRENT, HOOK_TIMEOUT, TestFile } = createRequire(import.meta.url)("./test-file.js");

const file = TestFile.start(expect.getState().testPath);

if (file) {
  beforeEach(async ({ task }) => {
    if (task.concurrent) throw new Error(CONCURRENT);
    const names = [];
    for (let each = task; each && each !== task.file; each = each.suite) names.unshift(each.name);
    await file.beginTest(names, task);
  }, HOOK_TIMEOUT);

  afterEach(async ({ task }) => {
    await file.finishTest(task.result?.state === "pass" && !task.result.pending);
  }, HOOK_TIMEOUT);

  afterAll(() => file.close(), HOOK_TIMEOUT);

  await file.url().catch(() => {}); // Each test reports a failure.
}
