# serve run deploy/ray.yaml
http_options:
  host: 0.0.0.0 # Ray's default for `serve run` is this machine alone
  port: 8000
applications:
  - name: batchwell
    import_path: batchwell_service.ray_app:build
    args: {replicas: 2, cpus: 1}
