# From the repository's root: docker build -f manifests/Dockerfile -t threadgate .
FROM python:3.11-slim AS build
WORKDIR /source
COPY requirements/run.txt ./
RUN python -m venv /opt/threadgate \
    && /opt/threadgate/bin/pip install --no-cache-dir --no-deps --require-hashes -r run.txt
COPY . .
RUN /opt/threadgate/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
# Debian withdraws a version once a fix replaces it, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --no-create-home gateway \
    && install -d -o gateway -g gateway -m 700 /data
COPY --from=build /opt/threadgate /opt/threadgate
ENV PATH=/opt/threadgate/bin:$PATH \
    GATEWAY_DATA_DIR=/data \
    GATEWAY_HOST=0.0.0.0 \
    GATEWAY_PORT=8787
USER 10001
# .env and gateway.toml are read from here when they are mounted.
WORKDIR /etc/threadgate
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f\"http://127.0.0.1:{os.environ['GATEWAY_PORT']}/healthz\", timeout=5)"]
# tini reaps what the agent's commands leave behind.
ENTRYPOINT ["tini", "--", "gateway"]
CMD ["run"]
