apiVersion: apps/v1
kind: Deployment
metadata:
  name: opmux
spec:
  # No `replicas`: each apply would undo the autoscaler's choice.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Clients learn of a new pod through DNS, so it gets time to appear there before an old one goes.
  minReadySeconds: 35
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7471"}
    spec:
      automountServiceAccountToken: false
      # A Service named opmux would otherwise fill the variables with names that begin OPMUX_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # Beyond OPMUX_DRAIN_TIMEOUT.
      nodeSelector: {kubernetes.io/arch: amd64}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: opmux, app.kubernetes.io/component: pool}
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        fsGroup: 7470
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: opmux
          image: opmux
          env:
            - {name: OPMUX_LISTEN, value: "unix:/run/opmux/grpc.sock,0.0.0.0:7470"}
            - {name: OPMUX_TOKEN_FILE, value: /run/secrets/opmux/token}
            # gRPC looks a name up again only when a connection ends. Without this, a new replica
            # would get no work from the clients that are already running.
            - {name: OPMUX_MAX_CONNECTION_AGE, value: 2m}
            - {name: OPMUX_DRAIN_TIMEOUT, value: 30s}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 7471}
          # The threads and the memory budget follow the limits.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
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
            - {name: token, mountPath: /run/secrets/opmux, readOnly: true}
      volumes:
        - name: sockets
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: token
          secret: {secretName: opmux-token, defaultMode: 0440}
