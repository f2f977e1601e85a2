x-base: &base { rate: 10/hour }
domain: edge
descriptors:
  - { key: token, rate_limit: { <<: *base, burst: 3, name: base, overdraft: true }, metadata: { a: [1, { b: c }] } }
  - { key: leaky, rate_limit: { rate: 10/hour, queue: 2, pacing: proxy, on_store_failure: deny } }
  - { key: fixed, quota_mode: true, rate_limit: { unit: month, requests_per_unit: 2 } }
  - key: sliding
    quota_mode: true
    rate_limit: [{ rate: 2/hour, algorithm: sliding_window }, { rate: 1/500ms, queue: 1 }]
  - { key: wide, shadow_mode: true, rate_limit: { rate: 4000000000/year } }
  - { key: subnet, ip_prefix: { v4: 24, v6: 64 }, detailed_metric: true, rate_limit: *base }
  - { key: subnet, cidr: [10.0.0.0/8, "fd00::/8"], rate_limit: { unlimited: true, replaces: [{ name: base }] } }
  - { key: path, value: /files/*, share_threshold: true, rate_limit: { rate: 0/day } }
  - key: a
    regex: ^b
    value_to_metric: true
    descriptors:
      - { key: c, value: d, rate_limit: *base }
  - key: org
    descriptors:
      - key: user
        rate_limit:
          - { name: monthly, rate: 3/month, per: [org], timezone: America/Havana, starts_on: 31, message: Spent. }
          - { rate: 9/week, per: [], starts_on: Sunday }
  - { key: stream, rate_limit: [{ name: streams, concurrent: 2, lease: 90s }, { concurrent: 9, per: [] }] }
  - { key: login, rate_limit: { rate: 1/15min, block_for: [1m, 10m, 1h], forget_after: 1d } }
