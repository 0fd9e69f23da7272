# Any image with Python 3.12 or later, and its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
RUN python3 -m venv /opt/retape \
    && /opt/retape/bin/pip install --no-cache-dir --constraint /source/requirements.lock '/source[age,s3]'

FROM ${BASE_IMAGE}
COPY --from=build /opt/retape /opt/retape
# /ca is for a volume, which takes this mode, so that the image can run as any user.
RUN install -d -m 777 /ca && install -d -o 10001 -g 10001 /cassettes /state
ENV PATH=/opt/retape/bin:$PATH \
    RETAPE_HOME=/tmp/retape \
    RETAPE_CASSETTES=/cassettes \
    RETAPE_LISTEN=0.0.0.0:8080
USER 10001:10001
WORKDIR /cassettes
EXPOSE 8080
HEALTHCHECK --interval=2s --timeout=5s --start-period=30s --retries=5 CMD ["python3", "-S", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1:' + os.environ['RETAPE_LISTEN'].split(':')[-1]); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["retape"]
CMD ["serve"]
