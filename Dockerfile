FROM docker.io/library/rust:1.95-bookworm AS build
RUN rustup component add llvm-tools && apt-get update && apt-get install --yes --no-install-recommends openssl python3
WORKDIR /src
COPY . .
RUN hack/release

# glibc and the public CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/pgo/sandgate /usr/local/bin/sandgate
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sandgate"]
