# Records examples/compose anew. The proxy, and only the proxy, gains a way out.
#
#   export RETAPE_TOKEN=$(openssl rand -hex 16) RETAPE_USER=$(id -u):$(id -g)
#   docker compose -f docker-compose.yml -f docker-compose.record.yml up --exit-code-from retape

services:
  retape:
    command: [serve, --mode, record, --force, --cassette, "${CASSETTE:-refund}", --share-ca, /ca/ca.pem]
    user: "${RETAPE_USER:?set it to $$(id -u):$$(id -g), so that the cassette is yours}"
    depends_on:
      apis:
        condition: service_healthy
    environment:
      RETAPE_TOKEN: "${RETAPE_TOKEN:?a recording proxy needs one, such as $$(openssl rand -hex 16)}"
      RETAPE_UPSTREAM_CA: /apis/certificate.pem
      # The proxy is given the agent's key, so that it can redact it wherever it appears.
      OPENAI_API_KEY: &key ${OPENAI_API_KEY:-the-stand-in-takes-any-key}
    volumes:
      - ./examples/compose/cassettes:/cassettes
      - apis:/apis:ro
    networks: [internal, outside]

  agent:
    environment:
      HTTP_PROXY: &proxy http://agent:${RETAPE_TOKEN}@retape:8080
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      RETAPE_URL: *proxy
      OPENAI_API_KEY: *key

  # Stands in for the live model and shop. With real APIs, remove it, its volume and RETAPE_UPSTREAM_CA.
  apis:
    image: ${BASE_IMAGE:-python:3.13-slim}
    command: [python3, /apis.py, /apis/certificate.pem]
    stop_signal: SIGKILL
    healthcheck:
      test: [CMD, test, -f, /tmp/listening]
      interval: 1s
      retries: 30
    volumes:
      - ./examples/compose/apis.py:/apis.py:ro
      - apis:/apis
    networks:
      outside:
        aliases: [model.example, shop.example]

networks:
  outside:

volumes:
  apis:
