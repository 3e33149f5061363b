# Two replicas of `slackwater watch` for the stack STACK_NAME. Run them in the cluster OWN_CONTEXT, after rbac.yaml.
# Build Containerfile and set `image` below. Then:
#
#   kubectl -n slackwater create secret generic WATCH_NAME \
#     --from-literal=GIT_URL=https://HOST/PATH --from-literal=GIT_TOKEN=... \
#     --from-literal=PULUMI_BACKEND_URL=... --from-literal=PULUMI_CONFIG_PASSPHRASE=...
#
# Every key becomes a variable, so the state backend's credentials go there too. If the stack has other clusters or a
# host, give it a kubeconfig with their contexts, whose credentials must renew or never expire (see README.md):
#
#   kubectl -n slackwater create secret generic WATCH_NAME-kubeconfig --from-file=kubeconfig=FILE
apiVersion: v1
kind: ConfigMap
metadata:
  name: WATCH_NAME
  namespace: slackwater
data:
  # The pod's own service account, which the kubelet renews. The context's name must be the one that fleet.yaml has
  # for the cluster that the pod runs in.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    contexts:
      - name: OWN_CONTEXT
        context: {cluster: slackwater-own, user: slackwater-own}
    clusters:
      - name: slackwater-own
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: slackwater-own
        user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
---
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
      serviceAccountName: slackwater-apply
      # The grace period lets it cancel an update, remove its fences and release the leader Lease.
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
          # In Pulumi Cloud, write --stack=ORG/STACK_NAME unless the organization is the token's default.
          args: [slackwater, watch, --stack=STACK_NAME, --ref=origin/HEAD, "--listen=:9464"]
          env:
            - {name: KUBECONFIG, value: "/etc/slackwater/own/kubeconfig:/etc/slackwater/others/kubeconfig"}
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
          # No memory limit: a watcher that is OOM-killed at the peak reclaims nothing.
          # The requests cover 5,000 nodes and 150,000 pods, with Pulumi running.
          resources:
            requests: {cpu: 250m, memory: 1200Mi}
          securityContext: *unprivileged
          volumeMounts:
            - {name: checkout, mountPath: /checkout}
            - {name: own, mountPath: /etc/slackwater/own, readOnly: true}
            - {name: others, mountPath: /etc/slackwater/others, readOnly: true}
      volumes:
        - name: checkout
          emptyDir: {}
        - name: own
          configMap: {name: WATCH_NAME}
        - name: others
          secret: {secretName: WATCH_NAME-kubeconfig, optional: true}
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
