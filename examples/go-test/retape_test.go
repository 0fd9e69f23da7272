package shop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// withCassette runs body in a process of its own, which replays testdata/NAME.tape.
// With RETAPE_TEST_MODE=record it records that cassette. Call it from a top-level test.
func withCassette(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv("UNDER_RETAPE") == t.Name() {
		body()
		return
	}
	if strings.Contains(t.Name(), "/") {
		t.Fatal("withCassette needs a top-level test. Put the subtests inside it.")
	}
	arguments := []string{"replay"}
	if os.Getenv("RETAPE_TEST_MODE") == "record" {
		arguments = []string{"record", "--force"}
	}
	tape := filepath.Join("testdata", t.Name()+".tape")
	os.Stat(tape) // so that a changed cassette ends go's cached result
	arguments = append(arguments, tape, "--", os.Args[0], "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	command := exec.Command("retape", arguments...)
	command.Env = append(os.Environ(), "UNDER_RETAPE="+t.Name())
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("retape: %v\n%s", err, output)
	}
}
