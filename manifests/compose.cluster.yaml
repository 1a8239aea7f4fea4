# Two gateways on PostgreSQL. Put POSTGRES_PASSWORD (letters and digits) in .env, and from the
# repository's root: docker compose --env-file .env -f manifests/compose.cluster.yaml up -d
name: threadgate-cluster

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: threadgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new database listens only on its socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=threadgate"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  gateway-1: &gateway
    build:
      context: ..
      dockerfile: manifests/Dockerfile
    depends_on:
      postgres:
        condition: service_healthy
    env_file: ../.env
    environment: # these win over .env, whose values are for a run outside the container
      GATEWAY_DATABASE_URL: postgresql://threadgate:${POSTGRES_PASSWORD}@postgres/threadgate
      GATEWAY_DATA_DIR: /data
      GATEWAY_HOST: 0.0.0.0
      GATEWAY_PORT: "8787"
      GATEWAY_WEB: "false"
    ports:
      - 127.0.0.1:8787:8787
    volumes:
      - data:/data # the workspaces, which both must see
      # - ../gateway.toml:/etc/threadgate/gateway.toml:ro
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped
    stop_grace_period: 30s

  gateway-2:
    <<: *gateway
    ports:
      - 127.0.0.1:8788:8787

volumes:
  data:
  postgres:
