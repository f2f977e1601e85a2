# Limits for the descriptors that envoy.yaml sends.
domain: llm
descriptors:
  # tenant=TENANT costs the tokens that the model reports.
  - key: tenant
    rate_limit: { name: tokens, rate: 200000/day, algorithm: sliding_window, overdraft: true }
    descriptors:
      # tenant=TENANT,user=USER holds a place under each limit until the request ends.
      - key: user
        rate_limit:
          - { name: user-streams, concurrent: 4 }
          - { name: tenant-streams, concurrent: 8, per: [tenant] }

  # The small model gets a request every 50 ms at most. Its queue has room for all places of five tenants.
  - key: destination_cluster
    value: small_model
    rate_limit: { name: small-model, rate: 20/s, queue: 40 }
  - key: destination_cluster
