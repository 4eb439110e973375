FROM rust:1.95-bookworm AS build
WORKDIR /src/sites
CHECKOUT
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
COPY --from=build /out/bin/sites /usr/local/bin/sites
USER 65532
ENTRYPOINT ["sites"]
