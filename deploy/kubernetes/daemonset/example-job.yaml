# A training pod that uses its node's daemon. It needs the group, the folder and the two variables.
apiVersion: batch/v1
kind: Job
metadata:
  name: opmux-cartpole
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
          args: [--steps=20, --pause=0, --require=150]
          env:
            - {name: OPMUX_ADDRESS, value: "unix:/run/opmux/grpc.sock"}
            - {name: OPMUX_MEMORY_SOCKET, value: /run/opmux/memory.sock}
          # Shared memory is charged to this pod, which allocates it.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The folder, as a restart replaces the sockets. Read-only still allows connecting.
          volumeMounts:
            - {name: sockets, mountPath: /run/opmux, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: sockets
          hostPath: {path: /run/opmux, type: DirectoryOrCreate}
