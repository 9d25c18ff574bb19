# agent and agentd, with what the default tools need. Add your own tools in an image on top of this one.
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM $RUST_IMAGE AS build
COPY . /source
RUN cargo install --locked --no-default-features --path /source --root /built

FROM $BASE_IMAGE
RUN apt-get update -q \
 && apt-get install -q -y --no-install-recommends ca-certificates git \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /state agent \
 && install -d -o agent -g agent /state /work
COPY --from=build /built/bin/ /usr/local/bin/
USER 10001:10001
ENV HOME=/state AGENTD_STATE_DIR=/state/agentd
WORKDIR /work
VOLUME /state /work
ENTRYPOINT ["agentd"]
CMD ["start", "agent", "--foreground"]
