# A Service alone balances connections, so all of a client's cameras would land on one pod.
# The proxy balances sessions, and finds the pods that the autoscaler adds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tubelet-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tubelet-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tubelet-proxy}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: proxy
          image: nginxinc/nginx-unprivileged:1.30-alpine
          command: [nginx, -e, stderr, -c, /etc/proxy/nginx.conf]
          ports:
            - {name: grpc, containerPort: 50051}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          readinessProbe: {tcpSocket: {port: grpc}}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: configuration, mountPath: /etc/proxy, readOnly: true}
            - {name: certificate, mountPath: /etc/tubelet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: configuration, configMap: {name: tubelet-proxy}}
        - name: certificate
          secret:
            secretName: tubelet
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: tubelet
spec:
  selector: {app.kubernetes.io/name: tubelet-proxy}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tubelet-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tubelet-proxy}
