# Headless, so that DNS gives every replica and clients balance call by call. A cluster IP would
# pin each client's one HTTP/2 connection to one pod.
apiVersion: v1
kind: Service
metadata:
  name: opmux
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 7471, targetPort: metrics}
