# Values for Envoy Gateway's own chart, which then runs tollbar as its rate limit service.
global:
  images:
    ratelimit:
      # That chart garbles a name without a registry.
      image: REGISTRY/tollbar:VERSION

config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: valkey.valkey.svc.cluster.local:6379
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          replicas: 2
          container:
            env:
              # A policy cannot name an algorithm. The default is fixed_window.
              - { name: TOLLBAR_DEFAULT_ALGORITHM, value: sliding_window }
              # Answer only callers with a certificate from Envoy Gateway.
              - { name: GRPC_CLIENT_TLS_CACERT, value: /certs/ca.crt }
