apiVersion: v2
name: canary-monitor
description: A sequential A/B monitor for canary rollouts.
version: 0.1.0
appVersion: 0.1.0
