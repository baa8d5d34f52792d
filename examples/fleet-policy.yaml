# For the manager cluster. It has the name of the sandbox's MultiKueueConfig, which it extends.
apiVersion: roadstead.dev/v1alpha1
kind: FleetPolicy
metadata:
  name: fleet
spec:
  # Fill worker-1 before worker-2.
  scoring:
    preferredOrder: 1
  # Move a job whose pods find no node for two minutes.
  migrateAfter: 2m
  # Never run two copies of a job, even if a worker is cut off.
  onWorkerLost: Fence
  workerLostTimeout: 5m
