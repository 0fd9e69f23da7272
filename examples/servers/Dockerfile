# The example server of docker-compose.production.yml. Build it from the repository's root.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
COPY examples/servers/requirements.lock examples/servers/*.py /app/
RUN python3 -m venv /opt/app && /opt/app/bin/pip install --no-cache-dir --requirement /app/requirements.lock
ENV PATH=/opt/app/bin:$PATH
# The middleware needs none of Retape's dependencies.
COPY src/retape /app/retape
USER 10002
WORKDIR /app
