# BASE needs glibc, libstdc++, nsenter, and Python 3.11 or later with its venv module.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# For a private package index. The final image keeps neither.
ARG PIP_INDEX_URL
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
WORKDIR /source

# Dependencies come first, so that a change to the code does not fetch them again.
COPY locks locks
RUN python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/nodeplugin \
    && /opt/build/bin/pip install --require-hashes -r locks/build.txt \
    && /opt/build/bin/pip --python /opt/nodeplugin/bin/python install --require-hashes \
        -r locks/run.txt

COPY pyproject.toml .
COPY nodeplugin nodeplugin
# The package's metadata wants a README, and an empty one keeps edits to the docs from rebuilding.
RUN touch README.md && /opt/build/bin/hatchling build --target wheel \
    && /opt/build/bin/pip --python /opt/nodeplugin/bin/python install --no-deps dist/*.whl

FROM ${BASE}
# hack/image gives it.
ARG VERSION
LABEL org.opencontainers.image.title="nodeplugin" \
    org.opencontainers.image.version="${VERSION}" \
    org.opencontainers.image.description="Exclusive CPUs plus a shared pool for Kubernetes containers"
COPY --from=build /opt/nodeplugin /opt/nodeplugin
ENV PATH=/opt/nodeplugin/bin:/usr/local/bin:/usr/bin:/bin
# The webhook runs as this user. The daemon's pod asks for root.
USER 65532:65532
ENTRYPOINT ["nodeplugin"]
CMD ["--help"]
