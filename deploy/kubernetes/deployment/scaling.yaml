apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opmux
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: opmux}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # Well below the limit, since load takes up to OPMUX_MAX_CONNECTION_AGE to reach a new replica.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # Slowly, because each replica that goes ends its streams.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opmux
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: opmux, app.kubernetes.io/component: pool}
