# Two copies of `slackwater watch` for the stack STACK_NAME. Run them in one cluster, after rbac.yaml.
# Build Containerfile and set `image` below. Then:
#
#   kubectl -n slackwater create secret generic WATCH_NAME-kubeconfig --from-file=kubeconfig=APPLY_KUBECONFIG
#   kubectl -n slackwater create secret generic WATCH_NAME \
#     --from-literal=GIT_URL=https://HOST/PATH --from-literal=GIT_TOKEN=... \
#     --from-literal=PULUMI_BACKEND_URL=... --from-literal=PULUMI_CONFIG_PASSPHRASE=...
#
# Every key of the second becomes a variable, so the state backend's credentials go there too.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: slackwater-watch
value: 1000000
description: The watcher must find a node just when online pods cannot.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: WATCH_NAME
  namespace: slackwater
spec:
  replicas: 2
  selector:
    matchLabels: &own {app.kubernetes.io/instance: WATCH_NAME}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slackwater
        app.kubernetes.io/instance: WATCH_NAME
        stack: "STACK_NAME"
        tide.katalyst.kubewharf.io/pod-type: online
      annotations:
        # Neither the autoscaler nor Slackwater itself drains its node.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      priorityClassName: slackwater-watch
      automountServiceAccountToken: false
      # Time to cancel an update, take its fences off and hand the Lease over.
      terminationGracePeriodSeconds: 60
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: tide.katalyst.kubewharf.io/node-type, operator: NotIn, values: [offline]}
                  - {key: kubernetes.io/arch, operator: NotIn, values: [arm64]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: *own}
      # For nodes that Katalyst's controller has tainted. If a pool names an evictOfflinePodTaint, tolerate that too.
      tolerations:
        - {key: tide.katalyst.kubewharf.io/offline-not-used, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: clone
          image: &image registry.invalid/slackwater:build-me
          workingDir: /checkout
          # The token stays in the environment, and out of the URL, the log and the clone's settings.
          args:
            - sh
            - -ec
            - |
              helper='!f() { echo username=x-access-token; printf "password=%s\n" "$GIT_TOKEN"; }; f'
              test -d repository/.git || git clone --quiet --config credential.helper="$helper" -- "$GIT_URL" repository
          envFrom: &secrets
            - secretRef: {name: WATCH_NAME}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkout, mountPath: /checkout}
      containers:
        - name: watch
          image: *image
          workingDir: /checkout/repository
          args: [slackwater, watch, --stack=STACK_NAME, --ref=origin/HEAD, "--listen=0.0.0.0:9464"]
          env:
            - {name: KUBECONFIG, value: /etc/slackwater/kubeconfig}
          envFrom: *secrets
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: &health {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: *health
            timeoutSeconds: 10
          # No limit: a watcher that is killed for memory at the peak reclaims nothing.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext: *unprivileged
          volumeMounts:
            - {name: checkout, mountPath: /checkout}
            - {name: kubeconfig, mountPath: /etc/slackwater, readOnly: true}
      volumes:
        - name: checkout
          emptyDir: {}
        - name: kubeconfig
          secret: {secretName: WATCH_NAME-kubeconfig}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: WATCH_NAME
  namespace: slackwater
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/instance: WATCH_NAME}
