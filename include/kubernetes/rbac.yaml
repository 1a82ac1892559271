# The least that a worker needs to run trials as Jobs. Apply it in the namespace of the Jobs:
#   kubectl apply --namespace tuning --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: enginesweep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: enginesweep
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods, events] # They tell why a Job waits, or has failed.
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: enginesweep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: enginesweep
subjects:
  # For workers that run in the cluster, give their account's name and namespace instead.
  - kind: ServiceAccount
    name: enginesweep
