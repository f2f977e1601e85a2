//! A load generator for any Envoy rate limit service.
