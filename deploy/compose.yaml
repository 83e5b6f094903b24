# opmux beside a learner and its actors, watched by Prometheus and Grafana. See docs/deploy.md.
name: opmux

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the token and Grafana's password at the first start, readable by the group 7470. Each has
  # its own volume, so that a service sees only the one it needs.
  secrets:
    <<: *confined
    image: ${BASE_IMAGE:-debian:12-slim}
    user: "0:7470"
    network_mode: none
    entrypoint:
      - sh
      - -euc
      - |
        umask 027
        for file in /run/secrets/opmux/token /run/secrets/grafana/password; do
          [ -s "$$file" ] || od -An -tx1 -v -N32 /dev/urandom | tr -d ' \n' >"$$file"
        done
    volumes:
      - token:/run/secrets/opmux
      - grafana-password:/run/secrets/grafana

  opmux:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu
      args: &base
        BASE_IMAGE: ${BASE_IMAGE:-debian:12-slim}
    environment:
      OPMUX_LISTEN: unix:/run/opmux/grpc.sock,0.0.0.0:7470
      OPMUX_TOKEN_FILE: /run/secrets/opmux/token
      OPMUX_DRAIN_TIMEOUT: 30s
    volumes:
      - sockets:/run/opmux
      - token:/run/secrets/opmux:ro
    ports: ["127.0.0.1:7470:7470"]
    # The memory budget follows this limit.
    mem_limit: 2g
    # Beyond the drain; Docker's default would kill it after 10 seconds.
    stop_grace_period: 45s
    restart: unless-stopped
    depends_on:
      secrets: {condition: service_completed_successfully}

  training:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/training/Dockerfile
      args: *base
    group_add: ["7470"]
    # Shared memory is handed over through the socket, so neither a network nor `ipc` is needed.
    network_mode: none
    environment:
      OPMUX_ADDRESS: unix:/run/opmux/grpc.sock
      OPMUX_MEMORY_SOCKET: /run/opmux/memory.sock
      OPMUX_TOKEN_FILE: /run/secrets/opmux/token
    volumes:
      - sockets:/run/opmux:ro
      - token:/run/secrets/opmux:ro
    # PyTorch needs it to capture the policy.
    tmpfs: [/tmp]
    restart: on-failure
    depends_on:
      opmux: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    group_add: ["7470"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/opmux.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-password:/run/secrets/grafana:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    depends_on:
      secrets: {condition: service_completed_successfully}

volumes:
  grafana:
  grafana-password:
  prometheus:
  sockets:
  token:
