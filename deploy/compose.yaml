# Three nodes and MongoDB on one machine, reachable only from it. See docs/deployment.md.
name: buzz

x-node: &node
  build: ..
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  mem_limit: 1g # a node takes its memory budget from this
  stop_grace_period: 30s # more than --drain-timeout
  depends_on:
    mongodb: { condition: service_healthy }

x-settings: &settings
  BUZZ_CLUSTER_SECRET: ${BUZZ_CLUSTER_SECRET:?set it to 32 random characters or more}
  BUZZ_CLUSTER_LISTEN: 0.0.0.0:7946
  BUZZ_JOIN: buzz1:7946,buzz2:7946,buzz3:7946
  BUZZ_STORE: mongodb://mongodb/buzz
  BUZZ_PLAIN_TCP: "true" # browsers refuse a self-signed certificate for a WebSocket

services:
  buzz1:
    <<: *node
    ports: ["127.0.0.1:4433:4433/udp", "127.0.0.1:4433:4433/tcp", "127.0.0.1:8480:8480"]
    environment:
      <<: *settings
      BUZZ_NODE: buzz1
      BUZZ_PUBLIC_URL: https://127.0.0.1:4433
      BUZZ_WEBSOCKET_URL: ws://127.0.0.1:4433/buzz

  buzz2:
    <<: *node
    ports: ["127.0.0.1:4434:4433/udp", "127.0.0.1:4434:4433/tcp", "127.0.0.1:8481:8480"]
    environment:
      <<: *settings
      BUZZ_NODE: buzz2
      BUZZ_PUBLIC_URL: https://127.0.0.1:4434
      BUZZ_WEBSOCKET_URL: ws://127.0.0.1:4434/buzz

  buzz3:
    <<: *node
    ports: ["127.0.0.1:4435:4433/udp", "127.0.0.1:4435:4433/tcp", "127.0.0.1:8482:8480"]
    environment:
      <<: *settings
      BUZZ_NODE: buzz3
      BUZZ_PUBLIC_URL: https://127.0.0.1:4435
      BUZZ_WEBSOCKET_URL: ws://127.0.0.1:4435/buzz

  # It has no password, so it publishes no port.
  mongodb:
    image: mongo:8
    restart: unless-stopped
    volumes: ["mongodb:/data/db"]
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, "db.runCommand({ ping: 1 })"]
      interval: 5s
      start_period: 30s

volumes:
  mongodb:
