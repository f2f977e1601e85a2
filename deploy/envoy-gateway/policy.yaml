# Limits for the HTTPRoute called `backend`. Envoy Gateway sends them to tollbar over xDS.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: backend-limits
spec:
  targetRefs:
    - { group: gateway.networking.k8s.io, kind: HTTPRoute, name: backend }
  rateLimit:
    type: Global
    global:
      rules:
        # For each IPv4 address.
        - clientSelectors:
            - sourceCIDR: { type: Distinct, value: 0.0.0.0/0 }
          limit: { requests: 50, unit: Second }
        # For each API key.
        - clientSelectors:
            - headers: [{ type: Distinct, name: x-api-key }]
          limit: { requests: 10, unit: Minute }
