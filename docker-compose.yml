# export BATCHWELL_TOKEN=...
# docker compose up                              one service, on port 8000
# docker compose --profile gpu up gpu            the same on CUDA, on port 8001
# docker compose --profile replicas up nginx     two replicas behind nginx, on port 8080
x-service: &service
  build: .
  environment: &environment
    BATCHWELL_TOKEN: ${BATCHWELL_TOKEN:?choose a token, and export it as BATCHWELL_TOKEN}
  volumes:
    - store:/data
  restart: unless-stopped
  stop_grace_period: 20s

services:
  batchwell:
    <<: *service
    ports: ["8000:8000"]

  gpu:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      args: {TORCH: cuda}
    environment:
      <<: *environment
      BATCHWELL_DEVICE: cuda
    ports: ["8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  replica-1:
    <<: *service
    profiles: [replicas]

  replica-2:
    <<: *service
    profiles: [replicas]

  nginx:
    image: nginx:stable
    profiles: [replicas]
    # nginx looks the replicas up once, so it restarts when one is made anew.
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    ports: ["8080:8080"]
    restart: unless-stopped

volumes:
  store:
