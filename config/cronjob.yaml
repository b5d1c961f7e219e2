# A nightly sweep on Kubernetes. docs/containers.md explains the choices.
# Set the image, the config and the secret, then: kubectl apply -f cronjob.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: lakesweep
data:
  lakesweep.toml: |
    [catalog]
    database = "/var/lib/lakesweep/catalog.db"

    [[flink]]
    name = "orders"
    output = "s3://lake/orders"
    state = ["s3://flink/checkpoints", "s3://flink/savepoints"]
---
# The catalog holds the history, and what earlier sweeps have seen. SQLite needs a block volume, not NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lakesweep-catalog
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lakesweep
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  # A second run would find the first one under way, and exit 3.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Exit 1 is a failure that may pass, so it is retried.
      backoffLimit: 2
      # Exit 2 is a bad config, and exit 3 is a guard that refused. Both need a person.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { operator: In, values: [2, 3] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            # This makes the catalog's volume writable. Read docs/containers.md before you mount a lake.
            fsGroup: 10001
            seccompProfile: { type: RuntimeDefault }
          initContainers:
            # Creates the catalog on the first run, and upgrades it after a change of image.
            - name: init
              image: &image registry.example.com/lakesweep:0.2.0
              args: [init]
              securityContext: &sandbox
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              volumeMounts: &mounts
                - { name: config, mountPath: /etc/lakesweep, readOnly: true }
                - { name: catalog, mountPath: /var/lib/lakesweep }
                - { name: tmp, mountPath: /tmp }
          containers:
            - name: sweep
              image: *image
              # Use `plan` until you agree with what it reports.
              args: [sweep]
              envFrom:
                # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
                - secretRef: { name: lakesweep-s3 }
              resources:
                requests: { cpu: 250m, memory: 256Mi }
              securityContext: *sandbox
              volumeMounts: *mounts
          volumes:
            - { name: config, configMap: { name: lakesweep } }
            - { name: catalog, persistentVolumeClaim: { claimName: lakesweep-catalog } }
            - { name: tmp, emptyDir: {} }
