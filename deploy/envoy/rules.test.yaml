# yaml-language-server: $schema=../../docs/test.schema.json
#
#   tollbar test deploy/envoy/rules.test.yaml --rules deploy/envoy/rules.yaml
domain: edge
tests:
  - name: an address gets a burst of 100, and then 50 a second
    steps:
      - { send: remote_address=192.0.2.1, times: 101, expect: { ok: 100, refused_by: per-address } }
      - { send: remote_address=192.0.2.2, expect: { ok: 1, remaining: 99 } }
      - { wait: 1s }
      - { send: remote_address=192.0.2.1, times: 60, expect: { ok: 50, retry_after: 20ms } }

  - name: the addresses of one IPv6 /64 share a bucket
    steps:
      - { send: "remote_address=2001:db8::1", times: 100, expect: { ok: 100 } }
      - { send: "remote_address=2001:db8::2", expect: { refused_by: per-address } }
      - { send: "remote_address=2001:db8:0:1::1", expect: { ok: 1 } }

  - name: a key gets 5 at once and then one every 6 seconds, and a refusal charges nothing
    steps:
      - send: [remote_address=192.0.2.1, api_key=k1]
        times: 8
        expect: { ok: 5, refused_by: per-key, retry_after: 6s }
      - { send: remote_address=192.0.2.1, look: true, expect: { remaining: 95 } }
      - { wait: 6s }
      - { send: api_key=k1, times: 5, every: 3s, expect: { ok: 3 } }

  - name: a full queue of exports fits in Envoy's timeout
    steps:
      - send: job=export
        times: 7
        timeout: 2s
        expect: { ok: 6, delay: 1.25s, refused_by: export, reason: queue_full }

  - name: calls to the vendor may wait for longer than that timeout
    steps:
      - { send: job=vendor, times: 32, timeout: 2s, expect: { ok: 31, delay: 30s, refused_by: vendor } }

  - name: other jobs have no limit
    steps:
      - { send: job=import, expect: { unmatched: true } }

  - name: tokens reported after the response count even past the budget
    steps:
      - send: &chat [remote_address=192.0.2.1, { descriptor: llm_user=ann, look: true }]
        expect: { ok: 1 }
      - { send: llm_user=ann, cost: 9000, expect: { remaining: 1000 } }
      - { send: *chat, expect: { ok: 1 } }
      - { send: llm_user=ann, cost: 4000, expect: { remaining: 0 } }
      - { send: *chat, expect: { refused_by: llm-budget } }
      - { wait: 66m }
      - { send: *chat, expect: { ok: 1 } }
