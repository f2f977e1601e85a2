apiVersion: v2
name: tollbar
description: A rate-limit decision service for Envoy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
