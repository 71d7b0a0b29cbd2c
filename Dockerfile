# An image that holds `cutover`. Add what your hooks call, such as kubectl, on top of it.
FROM rust:1.100-slim-trixie AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends cmake g++ libssl-dev make pkg-config zlib1g-dev
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

# Not a bare image: hooks and token commands run through sh.
FROM debian:trixie-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3t64 tini \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/cutover /usr/local/bin/cutover
USER 65534:65534
# As process 1, cutover would not hear of a signal that came before its first step.
ENTRYPOINT ["tini", "--", "cutover"]
