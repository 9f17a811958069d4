FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/buzz/buzz/internal/cli.version=$VERSION" -o /out/buzz ./cmd/buzz \
 && mkdir /out/data

FROM scratch
# For calls to webhooks, identity providers, ACME and MongoDB.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/buzz /usr/local/bin/buzz
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV BUZZ_DATA=/data BUZZ_LISTEN=0.0.0.0:4433 BUZZ_API_LISTEN=0.0.0.0:8480
VOLUME /data
EXPOSE 4433/udp 4433/tcp 8480/tcp
HEALTHCHECK --interval=10s CMD ["buzz", "status"]
ENTRYPOINT ["buzz"]
CMD ["serve"]
