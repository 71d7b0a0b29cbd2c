# Runs one migration as a Kubernetes Job. See installing.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: cutover-signal-raw
spec:
  # A new pod resumes from the journal, which is in Kafka.
  backoffLimit: 4
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A retry cannot fix an invalid plan, a manual step or a blocker.
      - action: FailJob
        onExitCodes:
          containerName: cutover
          operator: In
          values: [2, 3, 4]
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: cutover
      # Before the point of no return, SIGTERM aborts the pause, which runs the start hooks.
      terminationGracePeriodSeconds: 600
      containers:
        - name: cutover
          image: registry.example.com/cutover-with-kubectl:0.2.0
          args: [apply, /plan/plan.toml, --yes]
          env:
            # These variables override the plan's `command_config` and `bootstrap_server`.
            - { name: CUTOVER_COMMAND_CONFIG, value: /plan/client.properties }
            - { name: CUTOVER_BOOTSTRAP_SERVER, value: "kafka:9093" }
            # client.properties refers to this variable as ${env:KAFKA_PASSWORD}.
            - name: KAFKA_PASSWORD
              valueFrom:
                secretKeyRef: { name: cutover, key: password }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
          volumeMounts:
            - { name: plan, mountPath: /plan, readOnly: true }
      volumes:
        - name: plan
          configMap: { name: cutover-signal-raw }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cutover
---
# The permissions of the Kubernetes hooks in hooks.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cutover
rules:
  - apiGroups: [apps]
    resources: [deployments, deployments/scale]
    resourceNames: [feed, reading-room]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cutover
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: cutover }
subjects:
  - { kind: ServiceAccount, name: cutover }
