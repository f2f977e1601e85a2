domain: demo
descriptors:
  # Each user may send 5 calls at once, and earns one back every 12 seconds.
  - key: user
    rate_limit: { rate: 5/min }

  # Calls to each vendor leave 200 ms apart, with up to 5 waiting.
  - key: vendor
    rate_limit: { rate: 5/s, algorithm: leaky_bucket, queue: 5 }

  # An API key needs room under both limits.
  - key: api_key
    rate_limit:
      - { name: spike, rate: 10/10s, algorithm: sliding_window }
      - { name: plan, rate: 1000/month, algorithm: fixed_window }
