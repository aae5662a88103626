# Scales the workers of the agent `translator` from zero with KEDA. See docs/kubernetes.md.
#
# Replace the image, the agent, its owner, the runner's arguments and the hub's URL, which here is that of the Helm
# release `a2a-hub` in the namespace `a2a`. The Secret `translator` must have the keys `queue-token` and `owner-token`.

apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: translator
spec:
  scaleTargetRef:
    name: translator
  minReplicaCount: 0
  maxReplicaCount: 10
  # Seconds between polls of the queue. This is the maximum delay before the first pod is created.
  pollingInterval: 10
  # Seconds without an active task before the last pod is removed.
  cooldownPeriod: 120
  triggers:
    - type: metrics-api
      metadata:
        url: http://a2a-hub.a2a/relay/agents/translator/queue
        # `waiting` plus `working`. With `waiting` alone, KEDA would remove the last pod during a long task.
        valueLocation: active
        # Tasks per pod, equal to --concurrency.
        targetValue: "4"
        authMode: bearer
      authenticationRef:
        name: translator
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: translator
spec:
  secretTargetRef:
    # A guest token with only the scope `queue:read`.
    - {parameter: token, name: translator, key: queue-token}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: translator
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: translator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: translator}
    spec:
      # Must exceed the longest task duration: a scale-down can terminate a busy pod, which then drains its tasks.
      terminationGracePeriodSeconds: 3600
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example.com/a2a-hub
          command: [hubctl]
          args: [agent, --id, translator, --owner, cleo, --instance, $(POD_NAME), --concurrency, "4", --echo]
          env:
            - {name: A2A_HUB_URL, value: "http://a2a-hub.a2a"}
            - {name: A2A_HOME, value: /credentials/store}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Each pod registers its own instance, because an agent token would expire while no pod renews it.
            - name: A2A_OWNER_TOKEN
              valueFrom:
                secretKeyRef: {name: translator, key: owner-token}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /credentials}
      volumes:
        - name: credentials
          emptyDir: {medium: Memory}
