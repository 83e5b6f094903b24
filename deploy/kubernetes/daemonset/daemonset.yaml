apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: opmux-node
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: opmux
      app.kubernetes.io/component: node
  # No surge: two daemons cannot hold the same sockets. Clients wait out the gap.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7471"}
    spec:
      automountServiceAccountToken: false
      # A Service named opmux would otherwise fill the variables with names that begin OPMUX_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # Beyond OPMUX_DRAIN_TIMEOUT.
      nodeSelector: {kubernetes.io/arch: amd64}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule} # Where training runs.
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes the folder for root, and fsGroup does not apply to a hostPath.
        - name: own-folder
          image: opmux
          command: [chown, "7470:7470", /run/opmux]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: sockets, mountPath: /run/opmux}
      containers:
        # It takes calls only on the image's Unix sockets, so the right to mount their folder
        # stands in for a token.
        - name: opmux
          image: opmux
          env:
            - {name: OPMUX_DRAIN_TIMEOUT, value: 30s}
          ports:
            - {name: metrics, containerPort: 7471}
          # The threads and the memory budget follow the limits.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          # Through the Unix socket, since the kubelet's own gRPC probe cannot speak TLS.
          startupProbe:
            exec: {command: [opmux, health, --timeout=5]}
            timeoutSeconds: 6
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            exec: {command: [opmux, health, --timeout=5]}
            timeoutSeconds: 6
          # Patient, because a restart ends every stream.
          livenessProbe:
            exec: {command: [opmux, health, --timeout=5]}
            timeoutSeconds: 6
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sockets, mountPath: /run/opmux}
      volumes:
        - name: sockets
          hostPath: {path: /run/opmux, type: DirectoryOrCreate}
