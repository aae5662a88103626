# From the repository's root: docker build --file deploy/Dockerfile --tag a2a-hub .

# Both stages use the same Debian release, so the binaries run with the glibc that they were linked against.
FROM rust:1.100.1-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --workspace --release --locked \
    && install -D --target-directory /out target/release/a2a-hub target/release/hubctl

# Distroless has no version tags. Update this digest to receive Debian's security fixes.
FROM gcr.io/distroless/cc-debian13:nonroot@sha256:e792ab3d241a468a4fd7519ddbbebe66b49b5f365771716ea688ad40b6c6f1c2
LABEL org.opencontainers.image.title="A2A Hub" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /usr/share/doc/a2a-hub/LICENSE
# A numeric uid, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8123
ENTRYPOINT ["a2a-hub"]
CMD ["--help"]
