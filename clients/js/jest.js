// Gives each test a cassette. List it in jest's `setupFilesAfterEnv`.
"use strict";

const { afterAll, afterEach, beforeAll, beforeEach, expect } = require("@jest/globals");

const { CONCURRENT, HOOK_TIMEOUT, TestFile } = require("./test-file.js");

// Jest tells a hook neither which test it is for nor whether that passed. Only its runner's state does.
const state = globalThis[Object.getOwnPropertySymbols(globalThis).find((each) => each.description === "JEST_STATE_SYMBOL")];
if (!state) throw new Error("retape: retape-client/jest needs jest's default runner, jest-circus.");

const file = TestFile.start(expect.getState().testPath);

if (file) {
  const finish = () => file.finishTest(state.currentlyRunningTest.errors.length === 0);
  const close = () => file.close();
  const isConcurrent = (block) => (block.concurrent && block.mode !== "skip") || block.children?.some(isConcurrent);

  beforeAll(async () => {
    if (isConcurrent(state.rootDescribeBlock)) throw new Error(CONCURRENT);
    // Hooks run in the order of their definition, and the file's own belong inside the runs.
    const isLast = (hook) => Number(hook.fn === finish || hook.fn === close);
    state.rootDescribeBlock.hooks.sort((one, other) => isLast(one) - isLast(other));
    await file.url().catch(() => {}); // Each test reports a failure.
  }, HOOK_TIMEOUT);

  beforeEach(async () => {
    const names = [];
    for (let each = state.currentlyRunningTest; each.parent; each = each.parent) names.unshift(each.name);
    await file.beginTest(names, state.currentlyRunningTest);
  }, HOOK_TIMEOUT);

  afterEach(finish, HOOK_TIMEOUT);
  afterAll(close, HOOK_TIMEOUT);
}
