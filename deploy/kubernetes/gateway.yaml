# A StatefulSet, so that each replica has a name that nginx can hash to. State is in PostgreSQL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
spec:
  replicas: 2 # Each needs a line in nginx/kubernetes-replicas.conf.
  serviceName: replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: cedargate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cedargate}
    spec:
      automountServiceAccountToken: false # Local servers run in this pod.
      enableServiceLinks: false # They would set variables that begin with CEDARGATE_.
      terminationGracePeriodSeconds: 55
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cedargate}
      containers:
        - name: gateway
          image: cedargate
          ports:
            - {name: http, containerPort: 8750}
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: CEDARGATE_KEYS_DIR, value: /var/lib/cedargate-keys}
            - name: CEDARGATE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: database, key: url}
          startupProbe: # A migration comes before the first answer.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe: # Not /readyz: a restart does not bring the database back.
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 5
          lifecycle:
            preStop: # Until nginx has stopped resolving this pod.
              exec: {command: [sleep, "8"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /var/lib/cedargate-keys, readOnly: true}
            - {name: home, mountPath: /var/lib/cedargate}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: keys, defaultMode: 288} # 0440
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: cedargate}
  ports:
    - {name: http, port: 8750}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cedargate}
