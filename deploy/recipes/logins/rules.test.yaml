# yaml-language-server: $schema=../../../docs/test.schema.json
#
#   tollbar test deploy/recipes/logins/rules.test.yaml --rules deploy/recipes/logins/rules.yaml
tests:
  - name: each offence blocks an account for longer, until a quiet day has passed
    steps:
      - { send: account=ann, times: 50, expect: { ok: 5, reason: blocked, retry_after: 5m } }
      - { wait: 5m }
      - { send: account=ann, times: 50, expect: { ok: 1, reason: blocked, retry_after: 15m } }
      - { wait: 15m }
      - { send: account=ann, times: 50, expect: { ok: 5, reason: blocked, retry_after: 1h } }
      - { wait: 1h }
      - { send: account=ann, times: 50, expect: { ok: 5, reason: blocked, retry_after: 1h } }
      - { wait: 25h }
      - { send: account=ann, times: 50, expect: { ok: 5, reason: blocked, retry_after: 5m } }

  - name: each offence blocks an address for longer
    steps:
      - { send: remote_address=203.0.113.1, times: 50, expect: { ok: 30, retry_after: 15m } }
      - { wait: 15m }
      - { send: remote_address=203.0.113.1, times: 50, expect: { ok: 7, retry_after: 1h } }
      - { wait: 1h }
      - { send: remote_address=203.0.113.1, times: 50, expect: { ok: 30, retry_after: 1d } }

  - name: an address on the allowlist passes both limits, and the account's block
    steps:
      - { send: [remote_address=203.0.113.1, account=ann], times: 6, expect: { refused_by: per-account } }
      - { send: [remote_address=192.0.2.1, account=ann], times: 50, expect: { ok: 50 } }
