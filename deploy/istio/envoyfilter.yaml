# Has Istio's ingress gateway ask tollbar about every request. It expects the chart's release
# `tollbar` in the namespace `tollbar`, with deploy/envoy/rules.yaml.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: tollbar
  # The gateway's namespace.
  namespace: istio-system
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: edge
            # Raise it above the longest wait of any rule with `pacing: hold`.
            timeout: 0.1s
            # With no answer, let the request through. `true` answers 500 instead.
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  # The cluster that Istio makes for the chart's Service.
                  cluster_name: outbound|8081||tollbar.tollbar.svc.cluster.local
                  # Envoy would send the cluster's name, which is not a valid host.
                  authority: tollbar.tollbar.svc.cluster.local

    # The descriptors, for every host. Add `routeConfiguration.vhost.name` to the match for one.
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            # Behind a load balancer, this is the client's address only with the Service's
            # `externalTrafficPolicy: Local`, or with Istio's `gatewayTopology.numTrustedProxies`.
            - actions:
                - remote_address: {}
            - actions:
                - request_headers: { header_name: x-api-key, descriptor_key: api_key }
