apiVersion: apps/v1
kind: Deployment
metadata:
  name: tubelet
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tubelet}
  strategy:
    # No surge: it would wait for ever in a cluster that has no spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tubelet}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add variables that begin with TUBELET_
      terminationGracePeriodSeconds: 45 # the pause below, then a drain of at most 25
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tubelet}
      containers:
        - name: server
          image: tubelet
          env:
            - {name: TUBELET_TOKEN_FILE, value: /etc/tubelet/tokens}
            # Set it to what `tubelet bench` finds. Open sessions never move, so only a refusal
            # sends the excess to a pod that the autoscaler adds.
            - {name: TUBELET_MAX_SESSIONS, value: ""}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
          # The port opens only once the kernels are compiled and the self-check has run.
          startupProbe: {grpc: {port: 50051}, periodSeconds: 5, failureThreshold: 120}
          readinessProbe: {grpc: {port: 50051}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 50051}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          lifecycle:
            # Lets the proxies learn that the pod is leaving, before SIGTERM closes its port.
            preStop: {sleep: {seconds: 10}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/tubelet, readOnly: true}
            - {name: kernels, mountPath: /var/cache/tubelet}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tokens
          secret:
            secretName: tubelet
            items: [{key: tokens, path: tokens}]
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: tubelet-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tubelet}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
---
# TLS ends at the proxy, so nothing else may call the servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tubelet
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tubelet}
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: tubelet-proxy}
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
