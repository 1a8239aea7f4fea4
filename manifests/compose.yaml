# One gateway on SQLite. From the repository's root: docker compose -f manifests/compose.yaml up -d
name: threadgate

services:
  gateway:
    build:
      context: ..
      dockerfile: manifests/Dockerfile
    env_file: ../.env
    environment: # these win over .env, whose values are for a run outside the container
      GATEWAY_DATA_DIR: /data
      GATEWAY_HOST: 0.0.0.0
      GATEWAY_PORT: "8787"
    ports:
      - 127.0.0.1:8787:8787
    volumes:
      - data:/data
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

volumes:
  data:
