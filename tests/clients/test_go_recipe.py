import os
import shutil
import subprocess

import pytest

from support.command import ROOT

TEST = """
package shop

import ("net/http"; "os"; "strings"; "testing")

func TestRefund(t *testing.T) {
    t.Parallel()
    withCassette(t, func() {
        http.Post(os.Getenv("SHOP"), "application/json", strings.NewReader(`{"amount": ` + os.Getenv("AMOUNT") + `}`))
    })
}
"""


@pytest.mark.slow
def test_go_test_records_replays_and_fails_on_a_swallowed_miss(retape, origin):
    if not shutil.which("go"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-runtimes")
    shutil.copytree(ROOT / "examples/go-test", retape.folder, dirs_exist_ok=True)
    retape.write("refund_test.go", TEST)

    def go_test(**variables):
        env = retape.environ | {"SHOP": "http://shop.test/refund", "AMOUNT": "40", "GOPROXY": "off", **variables}
        command = ["go", "test", "-count=1", "-vet=off"]
        return subprocess.run(command, cwd=retape.folder, env=env, capture_output=True, text=True, timeout=300)

    recorded = go_test(RETAPE_TEST_MODE="record", **origin.as_proxy)
    replayed, changed = go_test(), go_test(AMOUNT="4000")

    assert (recorded.returncode, replayed.returncode) == (0, 0), recorded.stdout + replayed.stdout
    assert changed.returncode == 1 and "body.amount" in changed.stdout and "4000" in changed.stdout
    assert len(origin.requests) == 1
