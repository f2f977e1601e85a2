domain: edge
tests:
  - name: buckets
    start: 2026-03-31T23:59:00Z
    steps:
      - { send: token=a, times: 4, every: 1ms, expect: { ok: 3, refused_by: base, reason: limit } }
      - { wait: 1h }
      - send: &both [token=a, { descriptor: "org=a,user=b", look: true }]
        expect: { ok: 1, remaining: 2 }
      - { send: "org=a,user=b", cost: 9, expect: { remaining: 0 } }
      - { send: "org=a,user=b", cost: 2, refund: true, expect: { remaining: 0 } }
      - { send: *both, expect: { retry_after: 20ms } }
---
tests:
  - name: pacing
    domain: edge
    steps:
      - { send: other=a, expect: { unmatched: true } }
      - { send: leaky=a, times: 4, timeout: 2s, expect: { ok: 3, delay: 12m } }
  - name: places and blocks
    steps:
      - { send: stream=a, acquire: s, times: 3, expect: { ok: 2, reason: concurrent } }
      - { send: stream=a, release: s }
      - { send: login=a, times: 2, expect: { reason: blocked } }
