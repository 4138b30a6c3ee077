# What boardrig needs in a namespace: kubectl apply --namespace rig --filename kubernetes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: boardrig}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: boardrig}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: boardrig}
subjects: [{kind: User, name: builder}]     # whoever runs boardrig
---
# Steps without `network: true` may reach the bucket and nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: boardrig}
spec:
  podSelector: {matchLabels: {boardrig.network: none}}
  policyTypes: [Egress]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.10/32}}]      # the bucket's address
    - ports: [{protocol: UDP, port: 53}]
