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
