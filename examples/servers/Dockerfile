# The example server of docker-compose.production.yml. Build it from the repository's root.
FROM python:3.13-slim
COPY examples/servers/requirements.lock examples/servers/*.py /app/
RUN pip install --no-cache-dir --requirement /app/requirements.lock
# The middleware needs none of Retape's dependencies.
COPY src/retape /app/retape
USER 10002
WORKDIR /app
