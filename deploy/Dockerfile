# Build it from the repository's root: docker build -f deploy/Dockerfile -t dsense:0.1.0 .
FROM python:3.11-slim
COPY pyproject.toml README.md /src/
COPY dsense /src/dsense
COPY pipelines /src/pipelines
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[dashboard,dnsmos,s3]" \
    && useradd --create-home --uid 1000 dsense
USER 1000
WORKDIR /home/dsense
# Caches go to /tmp, because the root file system may be read-only. Each worker uses one core.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib XDG_CACHE_HOME=/tmp/cache \
    NUMBA_NUM_THREADS=1 PYTHONUNBUFFERED=1
CMD ["dsense", "--help"]
