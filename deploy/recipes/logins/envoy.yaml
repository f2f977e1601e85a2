# Envoy on port 10000, in front of an application on port 8000 that takes logins at /login.
# docs/recipes/logins.md explains it, and docs/envoy.md explains the tollbar cluster and the retries.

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
                # Otherwise clients pick their own address, or reach /login as //login.
                use_remote_address: true
                normalize_path: true
                merge_slashes: true
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match:
                            prefix: /login
                            case_sensitive: false
                            headers: [{ name: ":method", string_match: { exact: POST } }]
                          route: { cluster: app }
                          typed_per_filter_config:
                            envoy.filters.http.json_to_metadata: &enabled
                              "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig
                              config: {}
                            envoy.filters.http.ratelimit: *enabled
                        - match: { prefix: / }
                          route: { cluster: app }

                http_filters:
                  # Reads the account from the body, where the application reads it too.
                  - name: envoy.filters.http.json_to_metadata
                    disabled: true
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      request_rules:
                        allow_content_types_regex: { regex: "(?i)application/json.*" }
                        rules:
                          - selectors: [{ key: username }]
                            on_present: { metadata_namespace: login, key: account, type: STRING }

                  # Put any filter that checks passwords after this one, or its refusals are not counted.
                  - name: envoy.filters.http.ratelimit
                    disabled: true
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: logins
                      timeout: 0.25s
                      rate_limits:
                        # Every attempt is charged before the application sees it.
                        - actions: &by_address [{ remote_address: {} }]
                        - actions: &by_account
                            - metadata:
                                descriptor_key: account
                                metadata_key: { key: login, path: [{ key: account }] }
                                default_value: (unreadable)
                        # It is refunded unless it failed, was abandoned, or was refused and so never charged.
                        - actions: *by_address
                          apply_on_stream_done: true
                          hits_addend: &refund
                            is_negative_hits: true
                            format: "%CEL(has(response.code) && !(response.code in [0, 401, 403, 429]) ? 1 : 0)%"
                        - actions: *by_account
                          apply_on_stream_done: true
                          hits_addend: *refund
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
