# From the repository's root:  docker build -f deploy/docker/Dockerfile -t tollbar .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin tollbar \
    && strip -o /tmp/tollbar target/release/tollbar \
    && deploy/docker/make-root /tmp/tollbar /image

FROM scratch
COPY --from=build /image /
USER 65534:65534
EXPOSE 8080 8081
# No ENTRYPOINT, so that `command: /bin/ratelimit` works as it does with envoyproxy/ratelimit.
# The addresses are flags because TOLLBAR_* variables would override its GRPC_HOST and the like.
CMD ["/bin/tollbar", "serve", "--grpc", "0.0.0.0:8081", "--http", "0.0.0.0:8080"]
