// Gives each test a cassette. Load it with `node --import retape-client/node-test --test`, or first in a test file.
"use strict";

const { afterEach, before, beforeEach } = require("node:test");
const { isMainThread } = require("node:worker_threads");

const { CONCURRENT, TestFile } = require("./test-file.js");

const isRunner = process.execArgv.includes("--test") && !process.env.NODE_TEST_CONTEXT;
if (isRunner && process.execArgv.some((flag) => flag.includes("test-isolation"))) {
  throw new Error("retape: retape-client/node-test needs a process for each file. Leave out --test-isolation.");
}
const file = isRunner || !isMainThread ? undefined : TestFile.start(process.argv[1]);

if (file) {
  let root, running;
  let skipped = false;

  // A hook that is added late runs after the file's own, which belong inside the runs.
  before(async (context) => {
    root = context;
    await file.url().catch(() => {}); // Each test reports a failure.
  });

  beforeEach(async (test) => {
    if (test.fullName === undefined) throw new Error("retape: retape-client/node-test needs Node 20.16 or later.");
    if (running && test.fullName.startsWith(`${running.fullName} > `)) return; // A subtest shares its parent's run.
    if (running) throw new Error(CONCURRENT);
    root?.after(close);
    [root, running, skipped] = [undefined, test, false];
    const skip = test.skip;
    test.skip = (...given) => ((skipped = true), skip.apply(test, given));
    await file.beginTest(test.fullName.split(" > "), test);
  });

  afterEach((test) => test === running && test.after(finish));

  async function finish(test) {
    try {
      await file.finishTest(test.passed && !skipped);
    } catch (error) {
      // Node reports only a test's first error.
      if (!test.passed) for (const line of error.message.split("\n")) test.diagnostic(line);
      throw error;
    } finally {
      running = undefined;
    }
  }

  async function close() {
    try {
      await file.close();
    } catch (error) {
      process.exitCode = 1;
      throw error;
    }
  }
}
