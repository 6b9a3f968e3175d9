# PostgreSQL, and two replicas behind nginx. docs/deploy.md says how to start it.
name: cedargate

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  depends_on:
    postgres: {condition: service_healthy}
  networks: [front, back]
  stop_grace_period: 45s
  environment:
    CEDARGATE_DATABASE_URL: postgresql://cedargate@postgres/cedargate
    PGPASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    CEDARGATE_KEYS_DIR: /var/lib/cedargate-keys
    CEDARGATE_PUBLIC_URL: ${CEDARGATE_PUBLIC_URL:-http://127.0.0.1:8750}
    CEDARGATE_TRUSTED_PROXIES: 172.16.0.0/12,192.168.0.0/16 # Where Docker puts its networks.
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    networks: [back]
    environment:
      POSTGRES_USER: cedargate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that first sets up the folder listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cedargate]
      interval: 2s
      retries: 30

  gateway-1:
    <<: *gateway
    hostname: gateway-1
    volumes: ["keys:/var/lib/cedargate-keys", "home-1:/var/lib/cedargate"]

  gateway-2:
    <<: *gateway
    hostname: gateway-2
    volumes: ["keys:/var/lib/cedargate-keys", "home-2:/var/lib/cedargate"]

  nginx:
    <<: *confined
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/cedargate/nginx.conf]
    depends_on:
      gateway-1: {condition: service_healthy}
      gateway-2: {condition: service_healthy}
    networks: [front]
    ports: ["127.0.0.1:8750:8080"]
    stop_grace_period: 45s
    volumes:
      - ./nginx/nginx.conf:/etc/cedargate/nginx.conf:ro
      - ./nginx/listen.conf:/etc/cedargate/listen.conf:ro
      - ./nginx/compose-replicas.conf:/etc/cedargate/replicas.conf:ro

networks:
  front:
  back: {internal: true}

volumes:
  database:
  keys:
  home-1:
  home-2:
