# Runs the daemon, Prometheus and Grafana. Put the logos in ./logos, list the sources in
# ./logo-monitor.yaml, then run:
#
#   GRAFANA_PASSWORD=... docker compose up --build
#
# All three share the host's network, which multicast sources require, and listen on loopback only.
name: logo-monitor

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  logo-monitor:
    <<: *service
    build: ..
    read_only: true
    tmpfs: [/tmp]
    init: true
    environment:
      LOGO_MONITOR_LISTEN: 127.0.0.1:9750
    volumes:
      - .:/etc/logo-monitor:ro
      - store:/var/lib/logo-monitor

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set the password of the Grafana user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/logo-monitor.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  store:
  prometheus:
  grafana:
