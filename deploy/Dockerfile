# From the project's root: docker build --file deploy/Dockerfile --tag toolgate .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/toolgate /toolgate

# For compose.yaml: the build of etcd that the tests use.
FROM debian:bookworm-slim AS etcd
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server \
    && rm -r /var/lib/apt/lists \
    && install --directory --owner 10001 --group 10001 /data
USER 10001:10001
ENTRYPOINT ["etcd", "--data-dir=/data/etcd"]

FROM debian:bookworm-slim AS toolgate
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists \
    && useradd --uid 10001 --user-group --create-home toolgate \
    && install --directory --owner toolgate --group toolgate /files
COPY --from=build /toolgate /usr/local/bin/toolgate
USER 10001:10001
WORKDIR /home/toolgate
EXPOSE 7400
ENTRYPOINT ["toolgate"]
CMD ["serve"]
