# Plans for the descriptor that envoy.yaml sends: plan=PLAN,org=ORG.
x-monthly: &monthly
  name: monthly
  algorithm: fixed_window
  per: [org]    # so an organisation keeps its usage when it changes plan
  message: Your monthly quota is spent.

domain: api
descriptors:
  - key: plan
    value: pro
    descriptors:
      - key: org
        rate_limit:
          - { name: spike, rate: 100/s, burst: 1000 }
          - { <<: *monthly, rate: 1000000/month }

  # The free plan, and any plan that is not named above.
  - key: plan
    descriptors:
      - key: org
        rate_limit:
          - { name: spike, rate: 20/min, algorithm: sliding_window }
          - { <<: *monthly, rate: 1000/month }
