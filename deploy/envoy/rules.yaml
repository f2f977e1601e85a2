# Limits for the descriptors that envoy.yaml sends.
domain: edge
descriptors:
  # Every request. An IPv6 client usually owns a whole /64.
  - key: remote_address
    ip_prefix: { v4: 32, v6: 64 }
    rate_limit: { name: per-address, rate: 50/s, burst: 100 }

  # Requests with an x-api-key header: 5 at once, then one every 6 seconds.
  - key: api_key
    rate_limit: { name: per-key, rate: 10/min, burst: 5 }

  # /export reaches the application every 250 ms at most. tollbar holds its answer until then,
  # so a full queue (1.25 s) has to fit in Envoy's timeout (2 s).
  - key: job
    value: export
    rate_limit: { name: export, rate: 4/s, queue: 5, pacing: hold }

  # /vendor reaches it once a second. Envoy does the waiting, so the queue can be long.
  - key: job
    value: vendor
    rate_limit: { name: vendor, rate: 1/s, queue: 30, pacing: proxy }

  # /chat costs what the application reports in the response header x-tokens-used.
  - key: llm_user
    rate_limit: { name: llm-budget, rate: 10000/hour, algorithm: sliding_window, overdraft: true }
