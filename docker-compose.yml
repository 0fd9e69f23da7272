# Replays examples/compose with no way out. The exit code is the verdict: 0, or 123 if the agent diverged.
#
#   docker compose up --exit-code-from retape
#
# To record, add docker-compose.record.yml. docs/ci.md shows how to put your own agent here.
name: retape

services:
  retape:
    build:
      context: .
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.13-slim}
    command: [serve, --mode, replay, --cassette, "${CASSETTE:-refund}", --share-ca, /ca/ca.pem]
    # A cassette that you recorded is readable by you alone: RETAPE_USER=$(id -u):$(id -g)
    user: ${RETAPE_USER:-10001:10001}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ./examples/compose/cassettes:/cassettes:ro
      - ca:/ca
    networks: [internal]

  agent:
    image: ${BASE_IMAGE:-python:3.13-slim}
    command: python3 /agent.py ${AGENT_FLAGS:-}
    user: "10002"
    depends_on:
      retape:
        condition: service_healthy
    environment:
      HTTP_PROXY: &proxy http://retape:8080
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      RETAPE_URL: *proxy
      NO_PROXY: ""
      no_proxy: ""
      NODE_USE_ENV_PROXY: "1"
      SSL_CERT_FILE: &ca /ca/ca.pem
      REQUESTS_CA_BUNDLE: *ca
      CURL_CA_BUNDLE: *ca
      AWS_CA_BUNDLE: *ca
      NODE_EXTRA_CA_CERTS: *ca
      GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: *ca
      # Credentials do not count in matching, so any value starts an SDK.
      OPENAI_API_KEY: not-needed-in-replay
    volumes:
      - ./examples/compose/agent.py:/agent.py:ro
      - ca:/ca:ro
    networks: [internal]

networks:
  internal:
    internal: true

volumes:
  ca:
