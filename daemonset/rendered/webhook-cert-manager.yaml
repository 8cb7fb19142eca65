# Written by hack/render, with --set=daemon.enabled=false --set=webhook.enabled=true,webhook.certificate.source=cert-manager
---
# Source: nodeplugin/templates/priority-quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  # It is there to exist, and limits nothing.
  hard: {pods: "1M"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
rules:
  # Whether the pod's namespace allows shared CPUs.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # What the node in spec.nodeName offers, and whether a group's node is cordoned.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Where a group's members run.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Whether a pod's claim is for shared CPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin-webhook.nodeplugin}
subjects:
  - kind: ServiceAccount
    name: nodeplugin-webhook
    namespace: "nodeplugin"
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
---
# Source: nodeplugin/templates/webhook/certificate.yaml
# An authority that outlives the certificates it signs, so that a renewal leaves the bundle alone.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nodeplugin-webhook-ca
  namespace: "nodeplugin"
spec:
  isCA: true
  commonName: nodeplugin
  duration: 87600h
  secretName: nodeplugin-webhook-ca
  issuerRef: {kind: Issuer, name: nodeplugin-webhook-ca}
---
# Source: nodeplugin/templates/webhook/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
spec:
  secretName: nodeplugin-webhook-tls
  dnsNames: [nodeplugin-webhook.nodeplugin.svc]
  issuerRef:
    kind: Issuer
    name: nodeplugin-webhook
---
# Source: nodeplugin/templates/webhook/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
spec:
  ca:
    secretName: nodeplugin-webhook-ca
---
# Source: nodeplugin/templates/webhook/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nodeplugin-webhook-ca
  namespace: "nodeplugin"
spec:
  selfSigned: {}
---
# Source: nodeplugin/templates/webhook/configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
  annotations:
    cert-manager.io/inject-ca-from: nodeplugin/nodeplugin-webhook
webhooks:
  - name: mutate.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /mutate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: nodeplugin.io/group, operator: Exists}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: asks-for-shared-cpus
        expression: >-
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && ((has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0")) ||
          (has(c.resources.requests) &&
          ["deviceclass.resource.kubernetes.io/shared-cpus","deviceclass.resource.kubernetes.io/shared-cpus-by-resource"]
          .exists(name, name in c.resources.requests && c.resources.requests[name] != "0"))))
  - name: mutate-claims.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # Only a lookup tells whose a claim is, and other drivers' pods must not depend on us.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /mutate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: nodeplugin.io/group, operator: Exists}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: has-claims
        expression: has(object.spec.resourceClaims)
      - name: has-no-ticket
        expression: >-
          !(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && ((has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0")) ||
          (has(c.resources.requests) &&
          ["deviceclass.resource.kubernetes.io/shared-cpus","deviceclass.resource.kubernetes.io/shared-cpus-by-resource"]
          .exists(name, name in c.resources.requests && c.resources.requests[name] != "0"))))
---
# Source: nodeplugin/templates/webhook/configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
  annotations:
    cert-manager.io/inject-ca-from: nodeplugin/nodeplugin-webhook
webhooks:
  - name: validate.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /validate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: asks-for-shared-cpus
        expression: >-
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && ((has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0")) ||
          (has(c.resources.requests) &&
          ["deviceclass.resource.kubernetes.io/shared-cpus","deviceclass.resource.kubernetes.io/shared-cpus-by-resource"]
          .exists(name, name in c.resources.requests && c.resources.requests[name] != "0"))))
  - name: validate-claims.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # Only a lookup tells whose a claim is, and other drivers' pods must not depend on us.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /validate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: has-claims
        expression: has(object.spec.resourceClaims)
      - name: has-no-ticket
        expression: >-
          !(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && ((has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0")) ||
          (has(c.resources.requests) &&
          ["deviceclass.resource.kubernetes.io/shared-cpus","deviceclass.resource.kubernetes.io/shared-cpus-by-resource"]
          .exists(name, name in c.resources.requests && c.resources.requests[name] != "0"))))
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplugin
        app.kubernetes.io/instance: "nodeplugin"
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: nodeplugin-webhook
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nodeplugin
              app.kubernetes.io/instance: "nodeplugin"
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "localhost/nodeplugin:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --address=:8443
            - --log-format=text
            - --tls-cert=/etc/nodeplugin/tls/tls.crt
            - --tls-key=/etc/nodeplugin/tls/tls.key
            - "--resource=openshift.io/shared-cpus"
            - "--resource=workload.openshift.io/enable-shared-cpus"
            - --dra
          ports:
            - name: https
              containerPort: 8443
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Go on answering until the Service has dropped this pod.
            preStop:
              sleep: {seconds: 3}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - name: tls
              mountPath: /etc/nodeplugin/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: "nodeplugin-webhook-tls"
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: webhook
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
