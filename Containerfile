# An image around a lakesweep that is already built. docs/containers.md has the commands.

# Any Debian or Ubuntu whose glibc is at least as new as that of the machine that built the binary.
ARG BASE=debian:stable-slim

FROM $BASE AS unpack
# The binary, or the .deb.
ARG LAKESWEEP=target/release/lakesweep
COPY $LAKESWEEP /input
RUN case "$LAKESWEEP" in \
        *.deb) dpkg-deb --extract /input /unpacked ;; \
        *) install -D -m 755 /input /unpacked/usr/bin/lakesweep ;; \
    esac

FROM $BASE
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/lakesweep lakesweep \
    && install -d -o lakesweep -g lakesweep /var/lib/lakesweep
COPY --from=unpack /unpacked/usr/bin/lakesweep /usr/bin/lakesweep
# This fails the build if the binary cannot run on the base image.
RUN lakesweep --version

# Kubernetes can check `runAsNonRoot` only against a number.
USER 10001:10001
# A run with no config then keeps its catalog in /var/lib/lakesweep, whichever user it runs as.
ENV XDG_STATE_HOME=/var/lib
WORKDIR /var/lib/lakesweep
ENTRYPOINT ["lakesweep"]
CMD ["--help"]
