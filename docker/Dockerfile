# From the root of the repository:  docker build -f docker/Dockerfile -t ncai .

# Any Debian or Ubuntu whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
# libdw reads DWARF, and libzstd compressed sections. The authorities are for debuginfod.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libdw1 libzstd1 python3 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old /var/log/apt /var/log/dpkg.log

FROM runtime AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-pip
COPY . /source
# pip compiles the bytecode, which every tracer would otherwise do afresh on a read-only root.
RUN python3 -m venv --without-pip /opt/ncai \
    && python3 -m pip --python /opt/ncai/bin/python install --no-cache-dir \
        --constraint /source/scripts/constraints.txt /source \
    && rm -rf /opt/ncai/lib/python3*/site-packages/trio/_tests \
        /opt/ncai/lib/python3*/site-packages/trio/_core/_tests \
        /opt/ncai/lib/python3*/site-packages/jsonschema/tests \
        /opt/ncai/lib/python3*/site-packages/capstone/include \
    && install -m 755 /source/docker/init.py /opt/ncai/bin/ncai-init

FROM runtime
LABEL org.opencontainers.image.title="ncai" \
      org.opencontainers.image.description="A remote debug server for Linux processes"
COPY --from=build /opt/ncai /opt/ncai
# /tmp is the one folder that it writes to, whichever user it runs as.
ENV PATH=/opt/ncai/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    NCAI_HEALTH_SOCKET=/tmp/ncai-health.sock \
    XDG_CACHE_HOME=/tmp/cache
# There is no USER, because Docker gives added capabilities to root alone.
EXPOSE 7400
HEALTHCHECK --interval=15s --timeout=10s --start-period=15s CMD ["ncai", "health"]
ENTRYPOINT ["ncai-init"]
# This refuses to start until it is given a token.
CMD ["serve", "--listen", "tls://0.0.0.0:7400"]
