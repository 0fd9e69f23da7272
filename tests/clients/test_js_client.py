"""clients/js, installed from a packed file, under each test runner."""

import json
import os
import shutil
import subprocess
import tarfile

import pytest

from retape.version import VERSION
from support.command import ROOT
from support.origin import sse

MODULES = ROOT / "tests/clients/runners/node_modules"
KEY = "sk-Zq8Xw7Vt6Us5Rp4On3Lk2Jh1Gf0"
COMMANDS = {
    "vitest": ["node_modules/vitest/vitest.mjs", "run", "--maxWorkers=2"],
    "jest": ["node_modules/jest/bin/jest.js"],
    "node": ["--import", "retape-client/node-test", "--test", "--test-concurrency=2"],
}
HEADS = {
    "vitest": 'import { beforeAll, afterEach, describe, test } from "vitest";\n'
    'import { createRequire } from "node:module";\nconst require = createRequire(import.meta.url);\n',
    "jest": "",
    "node": 'const { before: beforeAll, afterEach, describe, test } = require("node:test");\n',
}
SHARED = """
const assert = require("node:assert");
const { boundary, configure } = require("retape-client");
const key = process.env.SHOP_API_KEY;
assert(key, "no key on import");
const post = (url, body) => {
  const headers = { "content-type": "application/json", authorization: `Bearer ${key}` };
  return fetch(url, { method: "POST", headers, body: JSON.stringify(body) }).then((answer) => answer.json());
};
"""
SHOP = """
const { SHOP, AMOUNT = 40 } = process.env;
beforeAll(() => post(`${SHOP}/login`, {}), 60000);
test("a refund is made", async () => {
  await post(`${SHOP}/refund`, { amount: Number(AMOUNT) }).catch(() => {});
});
describe("the shop", () => {
  test("answers a subprocess", async () => {
    const source = `fetch("${SHOP}/child").then((answer) => answer.text()).then(console.log)`;
    assert.match(String(require("node:child_process").execFileSync(process.execPath, ["-e", source])), /child/);
    assert.equal((await post(`${SHOP}/again`, {})).target, "/again");
  });
});
test("nothing is called", () => {});
"""
TOOLS = """
const stock = boundary("state", "stock", (item) => {
  require("node:fs").appendFileSync("ran.log", item);
  if (item === "b") throw Object.assign(new RangeError("none left"), { code: "EMPTY" });
  return item === "a" ? { count: 3 } : undefined;
});
afterEach(() => stock("c"));
test("tools are replayed", async () => {
  assert.equal((await stock("a")).count, 3);
  assert.strictEqual(await stock("c"), undefined);
  await assert.rejects(stock("b"), { name: "RangeError", message: "none left", code: "EMPTY" });
  const server = require("node:http").createServer((_, response) => response.end('"own"'));
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  assert.equal(await post(`http://127.0.0.1:${server.address().port}`, {}), "own");
  server.closeAllConnections();
  server.close();
});
"""


def need(present):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-js-runners")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    need(shutil.which("npm") and MODULES.exists())
    folder = tmp_path_factory.mktemp("packed")
    subprocess.run(["npm", "pack", "--offline", ROOT / "clients/js"], cwd=folder, check=True, capture_output=True)
    return next(folder.glob("*.tgz"))


class Project:
    def __init__(self, retape, packed, runner):
        self.retape, self.runner, self.folder = retape, runner, retape.folder
        with tarfile.open(packed) as archive:
            archive.extractall(modules := self.folder / "node_modules", filter="data")
        (modules / "package").rename(modules / "retape-client")
        for name in ("vitest", "jest", "@jest", "jest-environment-node"):
            (modules / name).symlink_to(MODULES / name)
        jest = {"setupFilesAfterEnv": ["retape-client/jest"], "testTimeout": 60_000, "transform": {}, "maxWorkers": 2}
        retape.write("package.json", json.dumps({"jest": jest}))
        vitest = {"setupFiles": ["retape-client/vitest"], "testTimeout": 60_000}
        retape.write("vitest.config.mjs", f"export default {json.dumps({'test': vitest})}")

    def write(self, name, source):
        self.retape.write(f"{name}.test.js", HEADS[self.runner] + SHARED + source)

    def run(self, *arguments, expect=0, **variables):
        command = [shutil.which("node"), *COMMANDS[self.runner], *arguments]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
        env = self.retape.environ | {"NO_COLOR": "1", **variables}
        done = subprocess.run(command, cwd=self.folder, env=env, **options)
        assert done.returncode == expect, done.stdout
        return done.stdout


def test_the_repositorys_package_is_that_of_clients_js():
    top = json.loads((ROOT / "package.json").read_text().replace("clients/js/", ""))
    package = json.loads((ROOT / "clients/js/package.json").read_text())

    assert top | {"type": "commonjs", "files": package["files"]} == package


@pytest.mark.slow
@pytest.mark.parametrize("source", ["git", "packed"])
def test_npm_installs_it_and_it_records_and_replays(retape, packed, origin, tmp_path_factory, source):
    repository = tmp_path_factory.mktemp("git")
    shutil.copytree(ROOT / "clients/js", repository / "clients/js")
    for name in ("package.json", "pyproject.toml"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    retape.write("package.json", "{}")
    retape.write(
        "shop.test.mjs",
        f"""
        import {{ test }} from "node:test";
        import {{ boundary }} from "retape-client";
        test("a call is made", () => fetch(`{origin.url}/${{typeof boundary}}`).then((answer) => answer.text()));
        """,
    )

    def run(*command, **variables):
        done = subprocess.run(command, cwd=retape.folder, env=retape.environ | variables, capture_output=True)
        assert done.returncode == 0, done

    package = f"git+file://{repository}" if source == "git" else packed
    run(shutil.which("npm"), "install", "--offline", "--no-audit", "--cache", tmp_path_factory.mktemp("npm"), package)
    run(shutil.which("node"), *COMMANDS["node"], RETAPE_TEST_MODE="record")
    run(shutil.which("node"), *COMMANDS["node"])

    assert [request.path for request in origin.requests] == ["/function"]
    assert not (retape.folder / "node_modules/retape-client/pyproject.toml").exists()


def test_the_package_has_retapes_version_and_no_dependencies():
    package = json.loads((ROOT / "clients/js/package.json").read_text())

    assert package["version"] == VERSION and not {"dependencies", "scripts"} & package.keys()


@pytest.mark.slow
@pytest.mark.parametrize("runner", COMMANDS)
def test_each_test_is_recorded_and_replayed_and_a_swallowed_change_fails(retape, packed, tls_origin, runner):
    project, shop = Project(retape, packed, runner), {"SHOP": tls_origin.url}
    project.write("shop", SHOP)
    project.write("tools", TOOLS)

    project.run(RETAPE_TEST_MODE="record", SHOP_API_KEY=KEY, **shop)
    connections = tls_origin.connections
    project.run(*["--maxWorkers=1"] * (runner == "jest"), **shop)  # Jest then runs both files in one process.
    changed = project.run("shop.test.js", expect=1, AMOUNT="4000", **shop)

    assert sorted(path.name[:20] for path in project.folder.glob("cassettes/*.test/*")) == [
        "a_refund_is_made.tap",
        "fixture.hooks.tape",
        "the-shop-answers-a-s",
        "tools_are_replayed.t",
    ]
    assert [request.path for request in tls_origin.requests] == ["/login", "/refund", "/child", "/again"]
    assert tls_origin.connections == connections and (project.folder / "ran.log").read_text() == "acbc"
    assert "body.amount" in changed and "4000" in changed and "RETAPE_TEST_MODE=update" in changed


@pytest.mark.slow
def test_an_update_asks_the_model_again_and_repeats_no_tool_call(retape, packed, origin):
    project, variables = Project(retape, packed, "node"), {"SHOP_API_KEY": KEY, "SHOP": origin.url}
    source = """
    configure((name) => ({ cassette: `named/${name}` }));
    test("chat", async () => {
      await post(`${process.env.SHOP}/refund`, {});
      const messages = [{ role: "user", content: process.env.PROMPT }];
      await post(`${process.env.SHOP}/v1/chat/completions`, { model: "gpt-5", messages });
    });
    """
    project.write("chat", source)

    project.run(RETAPE_TEST_MODE="record", PROMPT="Hello.", **variables)
    updated = project.run(RETAPE_TEST_MODE="update", PROMPT="Good day.", **variables)
    project.run(PROMPT="Good day.", **variables)

    assert "updated cassettes/named/chat.tape" in updated
    assert [request.path for request in origin.requests] == ["/refund", *["/v1/chat/completions"] * 2]


STREAMED = """
const client = new (require(process.env.SDK))({ baseURL: `${process.env.SHOP}/v1` });
test("a stream is read", async () => {
  const request = { model: "gpt-5", messages: [{ role: "user", content: "Hi" }], stream: true };
  const words = [];
  for await (const chunk of await client.chat.completions.create(request)) words.push(chunk.choices[0].delta.content);
  assert.deepEqual(words, ["Good", " day"]);
});
"""
AT_ONCE = 'test.concurrent("one", async () => {});'


@pytest.mark.slow
def test_an_sdk_that_is_built_on_import_streams_in_vitests_threads_with_no_key(retape, packed, start_origin):
    need((sdk := ROOT / "tests/sandbox/clients/node_modules/openai").exists())
    chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Good", " day")]
    model = start_origin(tls=True, handler=lambda _: sse(*chunks, "[DONE]"))
    project, variables = Project(retape, packed, "vitest"), {"SHOP": model.url, "SDK": str(sdk), "SHOP_API_KEY": KEY}
    project.write("chat", STREAMED)

    project.run("--pool=threads", RETAPE_TEST_MODE="record", OPENAI_API_KEY=f"{KEY}2", **variables)
    project.write("concurrent", AT_ONCE)
    output = project.run("--pool=threads", expect=1, **variables)

    assert "1 failed | 1 passed" in output and "cannot run at once" in output and len(model.requests) == 1


UNRECORDED = """
const { SHOP } = process.env;
const source = `fetch("${SHOP}").catch(() => {})`;
const child = () => require("node:child_process").spawnSync(process.execPath, ["-e", source]);
post(SHOP, {}).catch(() => {});
child();
test("calls with no cassette", async () => {
  await post(SHOP, {}).catch(() => {});
  child();
  const thread = new (require("node:worker_threads").Worker)(source, { eval: true });
  await require("node:events").once(thread, "exit");
  throw new Error("its own failure");
});
process.once("beforeExit", () => setTimeout(() => post(SHOP, {}).catch(() => {}), 500));
"""


@pytest.mark.slow
def test_replay_reaches_nothing_on_import_in_a_child_or_a_thread_or_after_the_end(retape, packed, origin):
    project = Project(retape, packed, "node")
    project.write("leaks", UNRECORDED)

    output = project.run(expect=1, SHOP=origin.url, SHOP_API_KEY=KEY)
    without_retape = project.run(expect=1, SHOP=origin.url, SHOP_API_KEY=KEY, PATH=str(project.folder))

    assert "calls_with_no_cassette.tape does not exist" in output and "its own failure" in output
    assert "is not on PATH" in without_retape and "uv tool install" in without_retape
    assert origin.connections == 0


@pytest.mark.slow
def test_the_types_keep_a_boundarys_signature(retape, packed):
    Project(retape, packed, "node")
    source = """
    import "retape-client/vitest";
    import { boundary, configure } from "retape-client";
    const count = boundary("state", "count", (item: string) => item.length);
    export const counted: Promise<number> = count("bolt");
    configure({ order: "any", allow: ["repeats", "POST shop.test/refund"] });
    // @ts-expect-error
    count(1);
    """
    file = retape.write("use.mts", source)
    flags = ["--noEmit", "--strict", "--module", "nodenext", "--lib", "es2020", "--skipDefaultLibCheck"]

    done = subprocess.run(
        ["node", MODULES / "typescript/lib/tsc.js", *flags, file], cwd=file.parent, capture_output=True
    )

    assert done.returncode == 0, done.stdout
