# Envoy on port 10000, in front of an application on port 8000, asking tollbar on port 8081.
#
#   tollbar serve --rules deploy/envoy/rules.yaml
#   envoy -c deploy/envoy/envoy.yaml
#
# docs/envoy.md explains each setting.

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
                # Otherwise clients pick their own remote_address with X-Forwarded-For.
                use_remote_address: true
                # Otherwise `//export` and `/a/../export` escape the limit on `/export`.
                normalize_path: true
                merge_slashes: true

                # Only tollbar may set a delay: with either header a client would skip its own.
                early_header_mutation_extensions:
                  - name: drop_client_delay_headers
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations:
                        - remove: x-envoy-fault-delay-request
                        - remove: x-envoy-fault-delay-request-percentage

                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      # The descriptors of a route that lists none of its own.
                      typed_per_filter_config:
                        envoy.filters.http.ratelimit:
                          "@type": &per_route type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                          rate_limits:
                            - &by_address
                              actions:
                                - remote_address: {}
                            - actions:
                                - request_headers: { header_name: x-api-key, descriptor_key: api_key }
                      routes:
                        - match: { prefix: /export }
                          route: { cluster: app }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": *per_route
                              rate_limits:
                                - *by_address
                                - actions:
                                    - generic_key: { descriptor_key: job, descriptor_value: export }

                        - match: { prefix: /vendor }
                          route: { cluster: app }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": *per_route
                              rate_limits:
                                - *by_address
                                - actions:
                                    - generic_key: { descriptor_key: job, descriptor_value: vendor }

                        # Look before the request; charge what the application reports after it.
                        - match: { prefix: /chat }
                          route: { cluster: app }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": *per_route
                              rate_limits:
                                - *by_address
                                - actions: &by_user
                                    - request_headers: { header_name: x-user, descriptor_key: llm_user }
                                  hits_addend: { number: 0 }
                                - actions: *by_user
                                  hits_addend: { format: "%RESP(x-tokens-used)%" }
                                  apply_on_stream_done: true

                        - match: { prefix: / }
                          route: { cluster: app }

                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      # Also the longest that `pacing: hold` can keep a request waiting.
                      timeout: 2s
                      # With no answer, let the request through. `true` answers 500 instead.
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        grpc_service:
                          envoy_grpc: { cluster_name: tollbar }
                          # Only calls that tollbar never saw are retried, so none is charged twice.
                          retry_policy:
                            retry_on: connect-failure,refused-stream
                            num_retries: 2
                            # max_interval is also the time allowed for each try: keep it above `timeout`.
                            retry_back_off: { base_interval: 0.001s, max_interval: 60s }
                            host_selection_retry_max_attempts: 3
                            retry_host_predicate:
                              - name: envoy.retry_host_predicates.previous_hosts
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate

                  # Does the waiting for `pacing: proxy`. It must follow the rate limit filter.
                  - name: envoy.filters.http.fault
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
                      delay:
                        header_delay: {}
                        percentage: { numerator: 100 }

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8000 }

    - name: tollbar
      # The address below may be a name with a record for each replica, such as a headless Service.
      type: STRICT_DNS
      dns_lookup_family: V4_ONLY
      load_assignment:
        cluster_name: tollbar
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8081 }
      # Round robin can send all of a client's looks to one replica, and all its costs to another.
      lb_policy: RANDOM
      connect_timeout: 0.25s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # A call over one of these limits goes unchecked. Held calls count: keep max_requests well
      # above --max-held times the number of replicas.
      circuit_breakers:
        thresholds:
          - { max_requests: 10000, max_pending_requests: 10000, max_retries: 10000 }
      # Together these take a stopping replica out of use well within its --drain of 2s.
      common_lb_config: { update_merge_window: 0s }
      health_checks:
        - grpc_health_check: {}
          interval: 0.5s
          no_traffic_interval: 0.5s
          timeout: 1s
          unhealthy_threshold: 2
          healthy_threshold: 1
