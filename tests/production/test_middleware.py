"""Each HTTP client carries the context of the request that it works for, and nothing changes without Retape."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

from support.command import ROOT

PYTHON_APP = """
    import asyncio, http.client, sys, urllib.request
    import aiohttp, httpx, httpx2, requests
    from retape.middleware import ASGIMiddleware, keep

    url = sys.argv[1]

    async def app(scope, receive, send):
        at = f"{url}/{scope['user']}"
        await asyncio.sleep(0)
        urllib.request.urlopen(f"{at}/urllib")
        httpx.get(f"{at}/httpx", verify=False)
        await asyncio.get_running_loop().run_in_executor(None, requests.get, f"{at}/requests")
        async with httpx2.AsyncClient(verify=False) as client, aiohttp.ClientSession() as session:
            await client.get(f"{at}/httpx2")
            await session.get(f"{at}/aiohttp")

    def scope(user):
        fields = {"traceparent": f"00-{user * 32}-{user * 16}-01", "tracestate": f"retape={user * 16},other=1"}
        return {"user": user, "headers": [(name.encode(), value.encode()) for name, value in fields.items()]}

    async def main():
        wrapped = ASGIMiddleware(app)
        keep("outside any request")
        await asyncio.gather(*(wrapped(scope(user), None, None) for user in "12"))
        await wrapped({"user": "0", "headers": []}, None, None)

    asyncio.run(main())
"""

NODE_APP = """
    const http = require("node:http");
    const early = fetch;
    const wrap = require(process.argv[3]).middleware();
    const url = process.argv[2];

    async function app(user) {
      await early(`${url}/${user}/early`);
      await fetch(`${url}/${user}/fetch`, { method: "POST", body: "x", headers: { own: "kept" } });
      await fetch(new Request(`${url}/${user}/request`, { method: "POST", body: "x", headers: { own: "kept" } }));
      await new Promise((done) => http.get(`${url}/${user}/http`, (response) => response.resume().on("end", done)));
      await new Promise((done) => http.get(`${url}/${user}/alone`, { agent: false }, (each) => done(each.resume())));
    }
    const headers = (user) => ({
      traceparent: `00-${user.repeat(32)}-${user.repeat(16)}-01`,
      tracestate: `retape=${user.repeat(16)},other=1`,
    });
    Promise.all(["1", "2"].map((user) => wrap({ headers: headers(user) }, {}, () => app(user))))
      .then(() => wrap({ headers: {} }, {}, () => app("0")));
"""


@pytest.mark.slow
@pytest.mark.parametrize("with_retape", [True, False])
@pytest.mark.parametrize("runtime", ["python", "node"])
def test_calls_carry_their_own_request_s_context_only_under_retape(retape, origin, runtime, with_retape):
    if runtime == "python":
        command = [*retape.agent(PYTHON_APP), origin.url]
    elif shutil.which("node"):
        command = ["node", retape.write("app.cjs", NODE_APP), origin.url, ROOT / "clients/js"]
    else:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs node")
    subprocess.run(command, env=retape.environ | {"RETAPE_URL": origin.url * with_retape}, check=True, timeout=120)

    assert len(origin.requests) == 15
    for request in origin.requests:
        user, sent = request.path[1], [request.headers.get_all(name) for name in ("traceparent", "tracestate")]
        context = [[f"00-{user * 32}-{user * 16}-01"], [f"retape={user * 16}"]]
        assert sent == (context if with_retape and user != "0" else [None, None]), request.path
        assert request.method == "GET" or (request.body, request.headers["own"]) == (b"x", "kept")


def test_the_python_middleware_needs_only_the_standard_library_of_3_10():
    files = "[vars(module).get('__file__') for module in sys.modules.values()]"
    script = f"import json, retape.middleware; print(json.dumps({files}))"
    loaded = subprocess.run(
        [sys.executable, "-ISc", f"import sys; sys.path.append({str(ROOT / 'src')!r}); {script}"],
        capture_output=True,
        check=True,
    )
    own = [path for path in json.loads(loaded.stdout) if path and path.startswith(str(ROOT / "src"))]
    assert any(path.endswith("middleware.py") for path in own)
    for path in own:
        with open(path) as source:
            ast.parse(source.read(), feature_version=(3, 10))
