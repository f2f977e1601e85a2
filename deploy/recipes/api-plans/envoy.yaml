# Envoy on port 10000, in front of an API on port 8000, with an auth service on port 8001.
# docs/recipes/api-plans.md explains it, and docs/envoy.md explains the tollbar cluster and the retries.

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

static_resources:
  listeners:
    - name: ingress
      address:
        socket_address: { address: 0.0.0.0, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes: [{ match: { prefix: / }, route: { cluster: app } }]

                http_filters:
                  # Copies the auth service's response headers to metadata, which no client can write.
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      allowed_headers: { patterns: [{ exact: authorization }] }
                      http_service:
                        server_uri: { uri: "http://auth", cluster: auth, timeout: 1s }
                        authorization_response:
                          dynamic_metadata_from_headers: { patterns: [{ exact: x-plan }, { exact: x-org }] }

                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.1s
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      # Without a default, a missing header would drop the descriptor, and every limit with it.
                      rate_limits:
                        - actions:
                            - metadata:
                                descriptor_key: plan
                                metadata_key: { key: envoy.filters.http.ext_authz, path: [{ key: x-plan }] }
                                default_value: free
                            - metadata:
                                descriptor_key: org
                                metadata_key: { key: envoy.filters.http.ext_authz, path: [{ key: x-org }] }
                                default_value: unknown
                      rate_limit_service:
                        grpc_service:
                          envoy_grpc: { cluster_name: tollbar }
                          retry_policy:
                            retry_on: connect-failure,refused-stream
                            num_retries: 2
                            retry_back_off: { base_interval: 0.001s, max_interval: 60s }
                            host_selection_retry_max_attempts: 3
                            retry_host_predicate:
                              - name: envoy.retry_host_predicates.previous_hosts
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8000 } } }

    - name: auth
      load_assignment:
        cluster_name: auth
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8001 } } }

    - name: tollbar
      load_assignment:
        cluster_name: tollbar
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
      type: STRICT_DNS
      dns_lookup_family: V4_ONLY
      lb_policy: RANDOM
      connect_timeout: 0.25s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      circuit_breakers:
        thresholds: [{ max_requests: 10000, max_pending_requests: 10000, max_retries: 10000 }]
      common_lb_config: { update_merge_window: 0s }
      health_checks:
        - { grpc_health_check: {}, interval: 0.5s, no_traffic_interval: 0.5s, timeout: 1s,
            unhealthy_threshold: 2, healthy_threshold: 1 }
