FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

# glibc and the public CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/sandgate /usr/local/bin/sandgate
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sandgate"]
