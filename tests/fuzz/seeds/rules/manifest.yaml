# Source: chart/templates/service.yaml
apiVersion: v1
kind: Service
metadata: { name: limits }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: limits }
data:
  site.yaml: |
    domain: example.com
    theme: dark
  start.sh: |
    echo "domain: {{ x }}" [
  edge.yaml: |

    # The edge.
    domain: edge
    descriptors:
      - key: "token"# a comment with no space before it
        secret: false
        rate_limit: [{ rate: 100 per minute }, { rate: 0.5/s, shadow_mode: true }]
    ---
    domain: second
