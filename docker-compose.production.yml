# Records examples/servers as in production: Retape is a sidecar, and each request gets a cassette.
#
#   export RETAPE_TOKEN=$(openssl rand -hex 16)
#   docker compose -f docker-compose.production.yml up
#   curl localhost:8000/chat --json '{"text": "Where is my order?"}'
#
# docs/production.md shows how to put your own server here.
name: retape-production

services:
  retape:
    build:
      context: .
      args: [BASE_IMAGE]
    command: [serve, --mode, record, --per-request, --publish, "0.0.0.0:8000:8001", --server, app,
              --sample, "${SAMPLE:-1}", --keep, 30d, --share-ca, /ca/ca.pem]
    environment:
      RETAPE_TOKEN: "${RETAPE_TOKEN:?a recording proxy needs one, such as $$(openssl rand -hex 16)}"
      RETAPE_LISTEN: 0.0.0.0:8080
      RETAPE_CASSETTES: ${CASSETTES:-/cassettes}
      # The server trusts the CA that it found as it started, so the CA must outlive this container.
      RETAPE_HOME: /state
      # Retape is given the server's keys, so that it can redact them wherever they appear.
      OPENAI_API_KEY: &key ${OPENAI_API_KEY:-the-stand-in-takes-any-key}
    ports: ["127.0.0.1:8000:8000"]
    restart: unless-stopped
    stop_grace_period: 70s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - cassettes:/cassettes
      - state:/state
      - ca:/ca

  app:
    build: &server
      context: .
      dockerfile: examples/servers/Dockerfile
      args: [BASE_IMAGE]
    command: [python, -m, uvicorn, "with_fastapi:app", --host, 0.0.0.0, --port, "8001",
              --timeout-keep-alive, "65"]
    depends_on:
      retape:
        condition: service_healthy
      apis:
        condition: service_started
    restart: unless-stopped
    environment:
      HTTP_PROXY: &proxy http://app:${RETAPE_TOKEN}@retape:8080
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      RETAPE_URL: *proxy
      NODE_USE_ENV_PROXY: "1"
      SSL_CERT_FILE: &ca /ca/ca.pem
      REQUESTS_CA_BUNDLE: *ca
      AWS_CA_BUNDLE: *ca
      NODE_EXTRA_CA_CERTS: *ca
      OPENAI_API_KEY: *key
      OPENAI_BASE_URL: http://apis:9000/v1
      SHOP_URL: http://apis:9000
    volumes:
      - ca:/ca:ro

  # Stands in for the live model and shop. With real APIs, remove it and the two URLs above.
  apis:
    build: *server
    command: [python, stand_ins.py, "0.0.0.0:9000"]
    stop_signal: SIGKILL

volumes:
  cassettes:
  state:
  ca:
