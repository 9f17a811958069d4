# Three nodes behind one load balancer. Change the image and the public URL, and
# make the secrets "buzz" and "buzz-tls" first: see docs/deployment.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: buzz
spec:
  replicas: 3
  serviceName: buzz-peers
  # Only the pod with the lowest address starts a cluster, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: buzz }
  template:
    metadata:
      labels: { app.kubernetes.io/name: buzz }
    spec:
      terminationGracePeriodSeconds: 45 # more than the drain delay plus --drain-timeout
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add variables that start with BUZZ_
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: buzz }
      containers:
        - name: buzz
          image: registry.example.com/buzz:v0.1.0
          envFrom:
            - secretRef: { name: buzz } # BUZZ_CLUSTER_SECRET, and BUZZ_STORE for durable data
          env:
            - { name: BUZZ_PUBLIC_URL, value: "https://push.example.com" }
            - { name: BUZZ_TLS_CERT, value: /tls/tls.crt }
            - { name: BUZZ_TLS_KEY, value: /tls/tls.key }
            - { name: BUZZ_CLUSTER_LISTEN, value: ":7946" }
            - { name: BUZZ_JOIN, value: "buzz-peers:7946" }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: BUZZ_CLUSTER_ADVERTISE, value: "[$(POD_IP)]:7946" }
            - { name: BUZZ_DRAIN_DELAY, value: 10s }
            - { name: BUZZ_LOG_FORMAT, value: json }
          ports:
            - { name: quic, containerPort: 4433, protocol: UDP }
            - { name: websocket, containerPort: 4433 }
            - { name: api, containerPort: 8480 }
            - { name: gossip, containerPort: 7946, protocol: UDP }
            - { name: peers, containerPort: 7946 }
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi } # a node takes its memory budget from this
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: buzz-tls, defaultMode: 0440 }
---
# The seeds. A node is not ready until it has joined, so this lists them all.
apiVersion: v1
kind: Service
metadata:
  name: buzz-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: buzz }
  ports:
    - { name: peers, port: 7946 }
---
# For your backends: http://buzz-api:8480.
apiVersion: v1
kind: Service
metadata:
  name: buzz-api
spec:
  selector: { app.kubernetes.io/name: buzz }
  ports:
    - { name: api, port: 8480, targetPort: api }
---
# For clients. The cloud's balancer must carry UDP and TCP on one address.
apiVersion: v1
kind: Service
metadata:
  name: buzz-clients
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: { app.kubernetes.io/name: buzz }
  ports:
    - { name: quic, port: 443, targetPort: quic, protocol: UDP }
    - { name: websocket, port: 443, targetPort: websocket }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: buzz
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: buzz }
