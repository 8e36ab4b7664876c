apiVersion: v1
kind: Namespace
metadata:
  name: sandgate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
# Made from charts/sandgate by hack/manifests. Change it with an overlay.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.sandgate.io
spec:
  group: sandgate.io
  names:
    categories:
    - sandgate
    kind: Tenant
    plural: tenants
    singular: tenant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.displayName
      name: Display name
      type: string
    - jsonPath: .status.namespace
      name: Namespace
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A tenant of sandgate
        properties:
          metadata:
            properties:
              name:
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
            type: object
          spec:
            default: {}
            description: A tenant, with a namespace of its own.
            properties:
              adoptNamespace:
                description: Takes the namespace even if it exists.
                type: boolean
              connectProjects:
                description: Whether pods may reach those in the tenant's other namespaces.
                type: boolean
              deletionPolicy:
                default: Retain
                description: Whether the namespace is deleted with this object.
                enum:
                - Retain
                - Delete
                type: string
              displayName:
                description: A name for people.
                type: string
              inherit:
                description: What is copied from the tenant's namespace into its projects'.
                properties:
                  configMaps:
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                  secrets:
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                type: object
              issuers:
                items:
                  description: An OpenID Connect provider whose tokens are believed.
                  properties:
                    audience:
                      description: The client id.
                      type: string
                    groups_claim:
                      description: By default, groups.
                      type: string
                    name:
                      description: >-
                        What its users' names start with. For a tenant's own issuer, they are
                        TENANT/NAME:USER.
                      maxLength: 512
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    scopes:
                      description: What `sandgate login` asks for, beside `openid` and `offline_access`.
                      items:
                        type: string
                      type: array
                    url:
                      description: Exactly as in its tokens.
                      type: string
                    user_claim:
                      description: By default, sub.
                      type: string
                  required:
                  - audience
                  - name
                  - url
                  type: object
                type: array
              keys:
                items:
                  properties:
                    createdBy:
                      description: Who made it.
                      type: string
                    expires:
                      format: date-time
                      type: string
                    name:
                      description: What the audit log calls it.
                      maxLength: 512
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    project:
                      description: The one project that the key is for.
                      maxLength: 512
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    role:
                      enum:
                      - view
                      - edit
                      - admin
                      type: string
                    scope:
                      description: With own, the role is only for what its holder has made. By default, tenant.
                      enum:
                      - own
                      - tenant
                      - null
                      type: string
                    sha256:
                      description: The key's digest, from `sandgate key new`.
                      maxLength: 512
                      pattern: ^[0-9a-f]{64}$
                      type: string
                  required:
                  - name
                  - role
                  - sha256
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      an admin can give itself any access, so the scope own goes only with the role
                      view or edit
                    rule: self.role != 'admin' || !has(self.scope) || self.scope != 'own'
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              limits:
                description: As in tenants.toml.
                properties:
                  burst_seconds:
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  max_in_flight:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  requests_per_second:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                type: object
              maxProjects:
                default: 10
                description: How many projects the tenant's admins may make.
                minimum: 0.0
                type: integer
              members:
                items:
                  properties:
                    group:
                      description: With its source, as in corp:staff.
                      maxLength: 512
                      pattern: ^[^:]+:.+$
                      type: string
                    role:
                      enum:
                      - view
                      - edit
                      - admin
                      type: string
                    scope:
                      description: With own, the role is only for what its holder has made. By default, tenant.
                      enum:
                      - own
                      - tenant
                      - null
                      type: string
                    serviceAccount:
                      description: As namespace/name.
                      maxLength: 512
                      pattern: ^[^/:]+/[^/:]+$
                      type: string
                    user:
                      description: With its source, as in corp:ann.
                      maxLength: 512
                      pattern: ^[^:]+:.+$
                      type: string
                  required:
                  - role
                  type: object
                  x-kubernetes-validations:
                  - message: name one user, group or serviceAccount
                    rule: "(has(self.user) ? 1 : 0) + (has(self.group) ? 1 : 0) + (has(self.serviceAccount) ? 1 : 0) == 1"
                  - message: >-
                      an admin can give itself any access, so the scope own goes only with the role
                      view or edit
                    rule: self.role != 'admin' || !has(self.scope) || self.scope != 'own'
                maxItems: 1000
                type: array
              namespace:
                description: By default, the tenant's name, or TENANT-PROJECT.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              policy:
                description: As in tenants.toml.
                properties:
                  allow_default_storage_class:
                    type: boolean
                  allow_privileged:
                    type: boolean
                  allow_resource_claims:
                    type: boolean
                  allow_service_account_token:
                    type: boolean
                  allow_tasks:
                    type: boolean
                  allow_templates:
                    type: boolean
                  allow_unconfined:
                    type: boolean
                  capabilities:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  csi_drivers:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  dedicated_nodes:
                    type: boolean
                  host_paths:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  max_cpu:
                    minimum: 0.0
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$|^unlimited$
                    x-kubernetes-int-or-string: true
                  max_lifetime_seconds:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  max_memory:
                    minimum: 0.0
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$|^unlimited$
                    x-kubernetes-int-or-string: true
                  max_replicas:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  pod_annotations:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  pod_security:
                    description: A level of Kubernetes' Pod Security Standards.
                    enum:
                    - baseline
                    - restricted
                    type: string
                  priority_classes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  registries:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  runtime_class:
                    pattern: ^[-a-z0-9.]*$
                    type: string
                  schedulers:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  secrets:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  service_accounts:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  storage_classes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  template_prefixes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  tolerations:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  volume_types:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  warn:
                    items:
                      enum:
                      - "*"
                      - unclear-pod
                      - tenant-label
                      - unowned-namespace
                      - caller-tenant
                      - maker
                      - controller-fields
                      - duplicate-id
                      - pod-security
                      - scheduling
                      - images
                      - storage
                      - resources
                      - snapshots
                      - tasks
                      - templates
                      - fence
                      type: string
                    type: array
                type: object
              quota:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$
                  x-kubernetes-int-or-string: true
                description: As in a ResourceQuota, and `sandboxes`.
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: has an unknown key; use sandboxes, or a name such as pods or limits.cpu
                  rule: >-
                    self.all(name,
                    name.matches('^(sandboxes|pods|secrets|configmaps|persistentvolumeclaims|resourcequotas|replicationcontrollers|services([.](nodeports|loadbalancers))?|requests[.]storage|((requests|limits)[.])?(cpu|memory|ephemeral-storage)|(requests[.])?hugepages-.+|.+/.+)$'))
              upstream:
                properties:
                  url:
                    description: The tenant's own OpenSandbox server.
                    type: string
                required:
                - url
                type: object
            type: object
            x-kubernetes-validations:
            - message: namespace cannot change
              rule: has(self.__namespace__) == has(oldSelf.__namespace__)
          status:
            description: |-
              Written by the leader. It records who holds what, so that every replica settles a conflict the
              same way, and for the present owner.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deletionPolicy:
                description: "`Delete` for as long as Kubernetes may delete the namespace with this object."
                enum:
                - Retain
                - Delete
                type: string
              holds:
                description: >-
                  A tenant's server and issuers, and the project that each bound key was first
                  found with.
                items:
                  type: string
                type: array
              keys:
                description: The digests of the keys that this tenant holds.
                items:
                  type: string
                type: array
              namespace:
                description: Set once the namespace is provisioned. Until then nobody has access to it.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
            type: object
        required:
        - spec
        title: Tenant
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: projects.sandgate.io
spec:
  group: sandgate.io
  names:
    categories:
    - sandgate
    kind: Project
    plural: projects
    singular: project
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .status.namespace
      name: Namespace
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A further namespace of a tenant
        properties:
          spec:
            description: A further namespace of a tenant.
            properties:
              adoptNamespace:
                description: Takes the namespace even if it exists.
                type: boolean
              deletionPolicy:
                default: Retain
                description: Whether the namespace is deleted with this object.
                enum:
                - Retain
                - Delete
                type: string
              inherit:
                description: What is copied from the tenant's namespace into its projects'.
                properties:
                  configMaps:
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                  secrets:
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                type: object
              limits:
                description: As in tenants.toml.
                properties:
                  burst_seconds:
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  max_in_flight:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  requests_per_second:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                type: object
              name:
                description: Its name within the tenant.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              namespace:
                description: By default, the tenant's name, or TENANT-PROJECT.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              policy:
                description: As in tenants.toml.
                properties:
                  allow_default_storage_class:
                    type: boolean
                  allow_privileged:
                    type: boolean
                  allow_resource_claims:
                    type: boolean
                  allow_service_account_token:
                    type: boolean
                  allow_tasks:
                    type: boolean
                  allow_templates:
                    type: boolean
                  allow_unconfined:
                    type: boolean
                  capabilities:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  csi_drivers:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  dedicated_nodes:
                    type: boolean
                  host_paths:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  max_cpu:
                    minimum: 0.0
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$|^unlimited$
                    x-kubernetes-int-or-string: true
                  max_lifetime_seconds:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  max_memory:
                    minimum: 0.0
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$|^unlimited$
                    x-kubernetes-int-or-string: true
                  max_replicas:
                    minimum: 0.0
                    pattern: ^unlimited$
                    x-kubernetes-int-or-string: true
                  pod_annotations:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  pod_security:
                    description: A level of Kubernetes' Pod Security Standards.
                    enum:
                    - baseline
                    - restricted
                    type: string
                  priority_classes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  registries:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  runtime_class:
                    pattern: ^[-a-z0-9.]*$
                    type: string
                  schedulers:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  secrets:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  service_accounts:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  storage_classes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  template_prefixes:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  tolerations:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  volume_types:
                    items:
                      pattern: ^([-\w./:@+\[\]]+\*?|\*)$
                      type: string
                    type: array
                  warn:
                    items:
                      enum:
                      - "*"
                      - unclear-pod
                      - tenant-label
                      - unowned-namespace
                      - caller-tenant
                      - maker
                      - controller-fields
                      - duplicate-id
                      - pod-security
                      - scheduling
                      - images
                      - storage
                      - resources
                      - snapshots
                      - tasks
                      - templates
                      - fence
                      type: string
                    type: array
                type: object
              quota:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$
                  x-kubernetes-int-or-string: true
                description: As in a ResourceQuota, and `sandboxes`.
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: has an unknown key; use sandboxes, or a name such as pods or limits.cpu
                  rule: >-
                    self.all(name,
                    name.matches('^(sandboxes|pods|secrets|configmaps|persistentvolumeclaims|resourcequotas|replicationcontrollers|services([.](nodeports|loadbalancers))?|requests[.]storage|((requests|limits)[.])?(cpu|memory|ephemeral-storage)|(requests[.])?hugepages-.+|.+/.+)$'))
              selfService:
                description: Whether the tenant's own admin made it, and so may delete it.
                type: boolean
              tenant:
                description: The Tenant's name.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
            required:
            - name
            - tenant
            type: object
            x-kubernetes-validations:
            - message: namespace cannot change
              rule: has(self.__namespace__) == has(oldSelf.__namespace__)
          status:
            description: |-
              Written by the leader. It records who holds what, so that every replica settles a conflict the
              same way, and for the present owner.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deletionPolicy:
                description: "`Delete` for as long as Kubernetes may delete the namespace with this object."
                enum:
                - Retain
                - Delete
                type: string
              holds:
                description: >-
                  A tenant's server and issuers, and the project that each bound key was first
                  found with.
                items:
                  type: string
                type: array
              keys:
                description: The digests of the keys that this tenant holds.
                items:
                  type: string
                type: array
              namespace:
                description: Set once the namespace is provisioned. Until then nobody has access to it.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
            type: object
        required:
        - spec
        title: Project
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberships.sandgate.io
spec:
  group: sandgate.io
  names:
    categories:
    - sandgate
    kind: Membership
    plural: memberships
    singular: membership
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .spec.project
      name: Project
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .spec.serviceAccount
      name: Account
      type: string
    - jsonPath: .spec.role
      name: Role
      type: string
    - jsonPath: .spec.scope
      name: Scope
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A role in a tenant or project
        properties:
          spec:
            description: A role in a tenant or project, for one user, group or service account.
            properties:
              expires:
                format: date-time
                type: string
              group:
                description: With its source, as in corp:staff.
                maxLength: 512
                pattern: ^[^:]+:.+$
                type: string
              invited:
                description: Whether the tenant's own admin made it.
                type: boolean
              project:
                description: The one project that it is for.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              role:
                enum:
                - view
                - edit
                - admin
                type: string
              scope:
                description: With own, the role is only for what its holder has made. By default, tenant.
                enum:
                - own
                - tenant
                - null
                type: string
              serviceAccount:
                description: As namespace/name.
                maxLength: 512
                pattern: ^[^/:]+/[^/:]+$
                type: string
              tenant:
                description: The Tenant's name.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              user:
                description: With its source, as in corp:ann.
                maxLength: 512
                pattern: ^[^:]+:.+$
                type: string
            required:
            - role
            - tenant
            type: object
            x-kubernetes-validations:
            - message: name one user, group or serviceAccount
              rule: "(has(self.user) ? 1 : 0) + (has(self.group) ? 1 : 0) + (has(self.serviceAccount) ? 1 : 0) == 1"
            - message: >-
                an admin can give itself any access, so the scope own goes only with the role
                view or edit
              rule: self.role != 'admin' || !has(self.scope) || self.scope != 'own'
          status:
            description: |-
              Written by the leader. It records who holds what, so that every replica settles a conflict the
              same way, and for the present owner.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deletionPolicy:
                description: "`Delete` for as long as Kubernetes may delete the namespace with this object."
                enum:
                - Retain
                - Delete
                type: string
              holds:
                description: >-
                  A tenant's server and issuers, and the project that each bound key was first
                  found with.
                items:
                  type: string
                type: array
              keys:
                description: The digests of the keys that this tenant holds.
                items:
                  type: string
                type: array
              namespace:
                description: Set once the namespace is provisioned. Until then nobody has access to it.
                maxLength: 512
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
            type: object
        required:
        - spec
        title: Membership
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Otherwise sandboxes could take up the admin port's connections, and fail the probes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sandgate
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8443 }, { port: 9443 }]
    - ports: [{ port: 9090 }]
      from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: ["monitoring","sandgate-system"]

---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate-only
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: opensandbox-server
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: sandgate-system
          podSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
      ports:
        - port: 80

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sandgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
---
# sandgate fills this in. It is made here so that sandgate needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-state
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
  annotations:
    # It holds the key of the audit log.
    helm.sh/resource-policy: keep
type: Opaque
---
# sandgate writes the server's tenants file here, and the server mounts it.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-server-tenants
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
data:
  sandgate.toml: |
    [admin]
    listen = "[::]:9090"

    [audit]
    file = "/var/log/sandgate/audit.jsonl"
    max_file_bytes = 10485760
    print = true

    [certificates]
    names = ["sandgate.sandgate-system.svc", "sandgate.sandgate-system.svc.cluster.local"]

    [gateway]
    kubernetes_api = true
    listen = "[::]:8443"
    sandbox_traffic = "direct"
    tls = { cert_file = "/etc/sandgate/tls/tls.crt", key_file = "/etc/sandgate/tls/tls.key" }

    [kubernetes]
    lease = "sandgate"
    namespace = "sandgate-system"
    state_secret = "sandgate-state"

    [provisioning]
    file_tenants = true
    platform_namespaces = ["opensandbox-system", "sandgate-system"]

    [scan]
    interval_seconds = 3600

    [shutdown]
    drain_seconds = 90

    [tenants]
    file = "/etc/sandgate/tenants/tenants.toml"
    optional = true
    resources = true

    [upstream]
    gateway_replicas = 2
    publish_secret = "opensandbox-system/sandgate-server-tenants"
    url = "http://sandgate-upstream.opensandbox-system.svc:80"

    [webhook]
    controllers = ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"]
    listen = "[::]:9443"
    mode = "enforce"
    own_user = "system:serviceaccount:sandgate-system:sandgate"
    secret_path = true
    servers = ["system:serviceaccount:opensandbox-system:opensandbox-server"]
    tls = { cert_file = "/etc/sandgate/tls/tls.crt", key_file = "/etc/sandgate/tls/tls.key" }
    unmanaged_namespaces = []
---
# The server mounts this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate-server-template
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
data:
  template.yaml: |
    {
      "spec": {
        "replicas": 1,
        "template": {
          "spec": {
            "restartPolicy": "Never",
            "tolerations": [
              {
                "operator": "Exists"
              }
            ]
          }
        }
      }
    }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, sandboxsnapshots]
    verbs: [list, watch, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [users]
    resourceNames: ["sandgate:tenant"]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: [userextras/sandgate.io/tenant, userextras/sandgate.io/subject]
    verbs: [impersonate]
  - apiGroups: [sandgate.io]
    resources: [tenants]
    verbs: [get, list, watch, patch]
  - apiGroups: [sandgate.io]
    resources: [projects, memberships]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [sandgate.io]
    resources: [tenants/status, projects/status, memberships/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: ["resourcequotas","limitranges"]
    verbs: [create]
  - apiGroups: [""]
    resources: ["resourcequotas","limitranges"]
    resourceNames: [sandgate, sandgate-inherit, sandgate-peers]
    verbs: [get, list, watch, update, delete]
  - apiGroups: ["networking.k8s.io"]
    resources: ["networkpolicies"]
    verbs: [create]
  - apiGroups: ["networking.k8s.io"]
    resources: ["networkpolicies"]
    resourceNames: [sandgate, sandgate-inherit, sandgate-peers]
    verbs: [get, list, watch, update, delete]
  - apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["rolebindings"]
    verbs: [create]
  - apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["rolebindings"]
    resourceNames: [sandgate, sandgate-inherit, sandgate-peers]
    verbs: [get, list, watch, update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [sandgate-tenant]
    verbs: [bind]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools]
    verbs: [list]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    resourceNames: [sandgate]
    verbs: [list, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sandgate]
    verbs: [get, patch]
---
# What the gateway may do for a tenant, in each namespace where this is bound to `sandgate:tenant`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, pools, sandboxsnapshots]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: ["", events.k8s.io]
    resources: [pods, pods/log, events, resourcequotas]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant-namespaces
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandgate
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandgate-tenant-namespaces
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandgate-tenant-namespaces }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "sandgate:tenant" }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-state]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate-publisher
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-server-tenants]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate-publisher
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate-publisher }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }
---
apiVersion: v1
kind: Service
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  selector:
    app.kubernetes.io/name: sandgate
  ports:
    - { name: gateway, port: 8443, targetPort: gateway }
    - { name: webhook, port: 9443, targetPort: webhook }
---
# Headless, so that the gateway sees each replica of the server.
apiVersion: v1
kind: Service
metadata:
  name: sandgate-upstream
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: opensandbox-server
  ports:
    - { name: http, port: 80 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      app.kubernetes.io/name: sandgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sandgate
      annotations:
        sandgate.io/config: "d9c70d6a5e938088"
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: sandgate
      # The delay and the drain of `[shutdown]`, and a little more.
      terminationGracePeriodSeconds: 105
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
      # A tenant with nodes of its own may be privileged there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-restriction.kubernetes.io/sandgate-tenant, operator: DoesNotExist }
      containers:
        - name: sandgate
          image: sandgate:0.1.0
          args: [serve, --config, /etc/sandgate/config/sandgate.toml]
          ports:
            - { name: gateway, containerPort: 8443 }
            - { name: webhook, containerPort: 9443 }
            - { name: admin, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              ephemeral-storage: 700Mi
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sandgate/config, readOnly: true }
            - { name: tenants, mountPath: /etc/sandgate/tenants, readOnly: true }
            - { name: tls, mountPath: /etc/sandgate/tls, readOnly: true }
            - { name: sandgate-audit, mountPath: /var/log/sandgate }
      volumes:
        - { name: sandgate-audit, emptyDir: {} }
        - name: config
          configMap:
            name: sandgate
        - name: tenants
          secret:
            optional: true
            secretName: sandgate-tenants
        - name: tls
          secret:
            secretName: sandgate-tls
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    cert-manager.io/inject-ca-from: sandgate-system/sandgate
  labels:
    app.kubernetes.io/name: sandgate
  name: sandgate
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  name: mutate.sandgate.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: '!has(oldObject.metadata.deletionTimestamp) || object.?spec != oldObject.?spec
      || object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations
      != oldObject.metadata.?annotations'
    name: not-just-finalizing
  - expression: '!(request.userInfo.username in ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"]
      && (has(oldObject.metadata.deletionTimestamp) || object.?spec == oldObject.?spec))'
    name: not-the-controller-cleaning-up
  name: updates.mutate.sandgate.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - UPDATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: request.operation != 'UPDATE' || object.?spec != oldObject.?spec ||
      object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations
      != oldObject.metadata.?annotations
    name: changes
  - expression: '!(request.operation == ''UPDATE'' && request.resource.resource ==
      ''pods'' && request.userInfo.username in ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"])'
    name: not-the-controller-recycling
  name: workloads.mutate.sandgate.io
  namespaceSelector:
    matchExpressions:
    - key: sandgate.io/tenant-id
      operator: Exists
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - '*'
    operations:
    - CREATE
    resources:
    - pods
  - apiGroups:
    - batch
    apiVersions:
    - '*'
    operations:
    - CREATE
    resources:
    - jobs
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    cert-manager.io/inject-ca-from: sandgate-system/sandgate
  labels:
    app.kubernetes.io/name: sandgate
  name: sandgate
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  name: validate.sandgate.io
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: '!has(oldObject.metadata.deletionTimestamp) || object.?spec != oldObject.?spec
      || object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations
      != oldObject.metadata.?annotations'
    name: not-just-finalizing
  - expression: '!(request.userInfo.username in ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"]
      && (has(oldObject.metadata.deletionTimestamp) || object.?spec == oldObject.?spec))'
    name: not-the-controller-cleaning-up
  name: updates.validate.sandgate.io
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - UPDATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: '!(request.userInfo.username in ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"])'
    name: not-the-controller
  name: status.validate.sandgate.io
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - UPDATE
    resources:
    - batchsandboxes/status
    - pools/status
    - sandboxsnapshots/status
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: request.operation != 'UPDATE' || object.?spec != oldObject.?spec ||
      object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations
      != oldObject.metadata.?annotations
    name: changes
  - expression: '!(request.operation == ''UPDATE'' && request.resource.resource ==
      ''pods'' && request.userInfo.username in ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"])'
    name: not-the-controller-recycling
  name: workloads.validate.sandgate.io
  namespaceSelector:
    matchExpressions:
    - key: sandgate.io/tenant-id
      operator: Exists
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - pods
    - pods/ephemeralcontainers
    - pods/resize
    - persistentvolumeclaims
  - apiGroups:
    - batch
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: '!(request.userInfo.username in [''system:apiserver'', ''system:kube-controller-manager'',
      ''system:serviceaccount:kube-system:namespace-controller'', ''system:serviceaccount:kube-system:resourcequota-controller''])'
    name: not-kubernetes-itself
  - expression: 'request.resource.resource == ''networkpolicies'' || (request.operation
      == ''DELETE'' ? oldObject : object).metadata.name in [''sandgate'', ''sandgate-inherit'']'
    name: provisioned
  name: fence.validate.sandgate.io
  namespaceSelector:
    matchExpressions:
    - key: sandgate.io/tenant-id
      operator: Exists
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - resourcequotas
    - resourcequotas/status
    - limitranges
  - apiGroups:
    - networking.k8s.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - networkpolicies
  - apiGroups:
    - rbac.authorization.k8s.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - rolebindings
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: '(oldObject == null ? object.metadata.?labels[?''opensandbox.io/tenant''].hasValue()
      : object.metadata.?labels[?''opensandbox.io/tenant''] != oldObject.metadata.?labels[?''opensandbox.io/tenant''])
      || (oldObject == null ? object.metadata.?labels[?''sandgate.io/tenant-id''].hasValue()
      : object.metadata.?labels[?''sandgate.io/tenant-id''] != oldObject.metadata.?labels[?''sandgate.io/tenant-id''])
      || (oldObject == null ? object.metadata.?labels[?''sandgate.io/owner''].hasValue()
      : object.metadata.?labels[?''sandgate.io/owner''] != oldObject.metadata.?labels[?''sandgate.io/owner''])
      || (oldObject == null ? object.metadata.?labels[?''sandgate.io/data-since''].hasValue()
      : object.metadata.?labels[?''sandgate.io/data-since''] != oldObject.metadata.?labels[?''sandgate.io/data-since''])'
    name: relabels
  name: namespaces.validate.sandgate.io
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - namespaces
    - namespaces/status
    - namespaces/finalize
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: has(object.spec.externalIPs)
    name: external
  name: services.validate.sandgate.io
  namespaceSelector:
    matchExpressions:
    - key: sandgate.io/tenant-id
      operator: Exists
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - services
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject.spec.deletionPolicy == 'Retain' && oldObject.?status.?deletionPolicy.orValue('')
      == 'Delete'
    name: not-yet-retained
  name: owners.validate.sandgate.io
  rules:
  - apiGroups:
    - sandgate.io
    apiVersions:
    - '*'
    operations:
    - DELETE
    resources:
    - tenants
    - projects
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: object.spec.?policy != oldObject.spec.?policy || object.spec.?limits
      != oldObject.spec.?limits || object.spec.?quota != oldObject.spec.?quota ||
      object.spec.?upstream != oldObject.spec.?upstream
    name: changes
  name: settings.validate.sandgate.io
  rules:
  - apiGroups:
    - sandgate.io
    apiVersions:
    - '*'
    operations:
    - UPDATE
    resources:
    - tenants
    - projects
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      port: 9443
  failurePolicy: Ignore
  matchConditions:
  - expression: object.spec != oldObject.spec && !(object.spec.?policy != oldObject.spec.?policy
      || object.spec.?limits != oldObject.spec.?limits || object.spec.?quota != oldObject.spec.?quota
      || object.spec.?upstream != oldObject.spec.?upstream)
    name: changes
  name: access.validate.sandgate.io
  rules:
  - apiGroups:
    - sandgate.io
    apiVersions:
    - '*'
    operations:
    - UPDATE
    resources:
    - tenants
    - projects
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10

---
# The CA keeps its key, so a certificate that it signed stays valid when it is renewed.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate-ca
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  isCA: true
  commonName: sandgate CA
  secretName: sandgate-ca
  duration: 87600h
  privateKey: { algorithm: ECDSA, rotationPolicy: Never }
  issuerRef: { name: sandgate-self-signed }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  secretName: sandgate-tls
  dnsNames: ["sandgate.sandgate-system.svc","sandgate.sandgate-system.svc.cluster.local"]
  privateKey: { algorithm: ECDSA, rotationPolicy: Always }
  issuerRef: { name: sandgate }

---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate-self-signed
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  ca: { secretName: sandgate-ca }
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
