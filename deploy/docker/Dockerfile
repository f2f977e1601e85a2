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
# As in envoyproxy/ratelimit's image, so that a manifest without a command keeps working. Given a
# command of tollbar's, such as `serve` or `check`, it runs that instead.
ENTRYPOINT ["/bin/ratelimit"]
