# From the repository's root: docker build -f deploy/Dockerfile -t cedargate .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY gateway gateway
COPY policies policies
COPY entities entities
RUN python -m venv /opt/cedargate \
    && /opt/cedargate/bin/pip install --no-cache-dir -c requirements.lock ".[postgres,telemetry]"

FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm
# tini collects the orphans of local servers, which the gateway as process 1 would not.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/cedargate cedargate \
    && install -d -m 0700 -o cedargate -g cedargate /var/lib/cedargate /var/lib/cedargate-keys
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
COPY --from=build /opt/cedargate /opt/cedargate

ENV PATH=/opt/cedargate/bin:$PATH \
    CEDARGATE_HOME=/var/lib/cedargate \
    CEDARGATE_LOG_FORMAT=json
USER 10001:10001
WORKDIR /var/lib/cedargate
VOLUME /var/lib/cedargate
EXPOSE 8750
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8750); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "cedargate"]
CMD ["serve", "--host", "0.0.0.0"]
