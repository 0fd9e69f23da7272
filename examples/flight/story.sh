#!/bin/sh
# From one wrong booking to a regression suite. Usage: sh story.sh [FOLDER]
set -eu
if [ -z "${FLIGHT_SERVICES:-}" ]; then
    here=$(cd "$(dirname "$0")" && pwd)
    work=${1:-$(mktemp -d)}
    mkdir -p "$work" && cp -R "$here/agent.py" "$here/prompts" "$work" && cd "$work"
    FLIGHT_SERVICES=up exec python "$here/services.py" sh "$here/story.sh"
fi
ordinary="Get me to Lisbon."
urgent="Get me to Lisbon for a meeting at 14:00."
promote() {
    tape=$1 case=$2
    shift 2
    retape promote "$tape" "$case" --behaviour --env "MODEL_URL=$MODEL_URL" --env "AIRLINE_URL=$AIRLINE_URL" "$@"
}

echo "== 1. Two runs are recorded. In the second, the agent books a flight that lands at 23:40."
cp prompts/cheapest.txt prompt.txt
retape record ordinary.tape -- python agent.py "$ordinary"
retape record incident.tape -- python agent.py "$urgent"
recorded=$(wc -l <airline.log)

echo "== 2. The good run becomes the baseline. The bad one gets a case that says what should have happened."
promote ordinary.tape cases/ordinary.toml --baseline -- python agent.py "$ordinary"
cat >cases/wrong-flight.toml <<CASE
cassette = "../incident.tape"
command = ["python", "agent.py", "$urgent"]
folder = ".."
tags = ["incident"]

[[assert]]
called = "book_flight"
with = { flight = "RT202" }
CASE

echo "== 3. Three prompts are tried on both cases, with the live model and the recorded inventory."
retape trial cases --out trials --reason "stop booking flights that land too late" --report trial.json \
    --candidate cheapest:PROMPT_FILE=prompts/cheapest.txt \
    --candidate fastest:PROMPT_FILE=prompts/fastest.txt \
    --candidate in-time:PROMPT_FILE=prompts/in-time.txt

echo "== 4. The winner ships. Its booking was a miss, so a fork gives that an answer, and becomes the case."
cp prompts/in-time.txt prompt.txt
retape fork trials/wrong-flight/in-time.tape fixed.tape --at 4 --status 201 --body '{"booking": "TEST"}' \
    --reason "the airline accepts RT202"
promote fixed.tape cases/wrong-flight.toml --force -- python agent.py "$urgent"

echo "== 5. The suite runs with no network."
retape test cases --report test.json --junit junit.xml --html report.html
echo "Requests that reached the airline after step 1: $(($(wc -l <airline.log) - recorded)). The files are in $PWD"
