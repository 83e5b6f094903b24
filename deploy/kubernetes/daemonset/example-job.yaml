# A training pod that uses its node's daemon. It needs the group, the folder and the two variables.
apiVersion: batch/v1
kind: Job
metadata:
  name: opmux-spirals
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/arch: amd64}
      securityContext:
        runAsNonRoot: true
        supplementalGroups: [7470]
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: training
          image: opmux-training:0.1.0 # Where you have pushed it.
          args: [--steps=600, --pause=0, --require=0.95]
          env:
            - {name: OPMUX_ADDRESS, value: "unix:/run/opmux/grpc.sock"}
            - {name: OPMUX_MEMORY_SOCKET, value: /run/opmux/memory.sock}
            - name: OPMUX_CLIENT_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          # Shared memory is charged to this pod, which allocates it.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The folder, as a restart replaces the sockets. Read-only still allows connecting.
          volumeMounts:
            - {name: sockets, mountPath: /run/opmux, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/opmux, type: DirectoryOrCreate}
