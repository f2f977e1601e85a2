# Envoy on port 10000, in front of two model servers on ports 8000 and 8002, with an auth service on port 8001.
# docs/recipes/llm-gateway.md explains it, and docs/envoy.md explains the tollbar cluster and the retries.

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
                # Ends every request before its lease does.
                common_http_protocol_options: { max_stream_duration: 540s }
                route_config:
                  # The token count cannot be read from a compressed response.
                  request_headers_to_remove: [accept-encoding]
                  virtual_hosts:
                    - name: models
                      domains: ["*"]
                      # The default timeout, 15 s, would cut long answers short.
                      routes:
                        - { match: { prefix: /small/ }, route: { cluster: small_model, timeout: 0s } }
                        - { match: { prefix: / }, route: { cluster: app, timeout: 0s } }

                http_filters:
                  # Copies the auth service's response headers to metadata, which no client can write.
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      allowed_headers: { patterns: [{ exact: authorization }] }
                      http_service:
                        server_uri: { uri: "http://auth", cluster: auth, timeout: 1s }
                        authorization_response:
                          dynamic_metadata_from_headers: { patterns: [{ exact: x-tenant }, { exact: x-user }] }

                  # Frees the request's places when it ends. It has to be a filter of its own, before the next:
                  # a filter whose check is still under way when the client leaves makes no further call.
                  - name: release
                    typed_config:
                      "@type": &rate_limit type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: llm
                      timeout: 2s
                      rate_limits:
                        - apply_on_stream_done: true
                          actions: &by_user
                            - &tenant
                              metadata:
                                descriptor_key: tenant
                                metadata_key: { key: envoy.filters.http.ext_authz, path: [{ key: x-tenant }] }
                                default_value: unknown
                            - metadata:
                                descriptor_key: user
                                metadata_key: { key: envoy.filters.http.ext_authz, path: [{ key: x-user }] }
                                default_value: unknown
                      rate_limit_service:
                        grpc_service:
                          envoy_grpc: { cluster_name: tollbar }
                          initial_metadata:
                            - { key: x-tollbar-release, value: &request_id "%CONNECTION_ID%-%START_TIME(%s%9f)%" }
                          retry_policy: &retry
                            retry_on: connect-failure,refused-stream
                            num_retries: 2
                            retry_back_off: { base_interval: 0.001s, max_interval: 60s }
                            host_selection_retry_max_attempts: 3
                            retry_host_predicate:
                              - name: envoy.retry_host_predicates.previous_hosts
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate

                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": *rate_limit
                      domain: llm
                      # Above the 2 s that a full queue takes.
                      timeout: 3s
                      rate_limits:
                        - actions: *by_user
                        - actions: [{ destination_cluster: {} }]
                        # Looks at the budget before the request, and charges it afterwards.
                        - actions: [*tenant]
                          hits_addend: { number: 0 }
                        - actions: [*tenant]
                          apply_on_stream_done: true
                          # An answer that has no count, or that the client cuts short, costs a flat 4,000.
                          # For any other status this has no value, and Envoy reports nothing.
                          hits_addend:
                            format: >-
                              %CEL(!has(metadata.filter_metadata.llm) && response.code == 200
                              ? 4000 : int(metadata.filter_metadata.llm.tokens))%
                      rate_limit_service:
                        grpc_service:
                          envoy_grpc: { cluster_name: tollbar }
                          initial_metadata: [{ key: x-tollbar-acquire, value: *request_id }]
                          retry_policy: *retry

                  # These two read usage.total_tokens, from a JSON answer and from a stream of events.
                  - name: envoy.filters.http.json_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      response_rules:
                        allow_content_types_regex: { regex: "application/json.*" }
                        rules:
                          - &total_tokens
                            selectors: [{ key: usage }, { key: total_tokens }]
                            on_present: { metadata_namespace: llm, key: tokens, type: NUMBER }
                  - name: envoy.filters.http.sse_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
                      response_rules:
                        content_parser:
                          name: envoy.content_parsers.json
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
                            rules: [{ rule: *total_tokens }]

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

    - name: small_model
      load_assignment:
        cluster_name: small_model
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8002 } } }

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
