# Limits for the descriptors that envoy.yaml sends. Only failed logins stay charged.
domain: logins
descriptors:
  # Many guesses at one account, from anywhere.
  - key: account
    secret: true    # people type their password into this field by mistake
    rate_limit: { name: per-account, rate: 5/15min, block_for: [5m, 15m, 1h] }

  # One address that tries many accounts.
  - key: remote_address
    rate_limit: { name: per-address, rate: 30/hour, block_for: [15m, 1h, 1d] }

  # The allowlist. `replaces` frees these addresses from the account's limit and its blocks too.
  - key: remote_address
    cidr: [192.0.2.0/24, "2001:db8::/32"]
    rate_limit: { unlimited: true, replaces: [{ name: per-account }] }
