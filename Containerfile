FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN target="$(uname -m)-unknown-linux-gnu" \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --profile dist --locked --target "$target" \
 && cp "target/$target/dist/roadstead" /roadstead

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /roadstead /roadstead
USER 65532
ENTRYPOINT ["/roadstead"]
