# A server on each node, for all of its containers. See docs/deployment.md.
# Whoever has the token, or may exec in these pods, is in effect root on every node.

apiVersion: v1
kind: Namespace
metadata:
  name: ncai
  labels:
    # The baseline standard allows neither hostPID nor SYS_PTRACE.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ncai
  namespace: ncai
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ncai
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ncai
    spec:
      hostPID: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: ncai
          image: ncai # Put the name that you pushed it under here.
          # Only kubectl port-forward reaches the pod's loopback, and it encrypts the link.
          args:
            - serve
            - --listen=tcp://127.0.0.1:7400
            - --token-file=/etc/ncai/token
            - --no-launch
            - --verbose
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_OVERRIDE, KILL]
            seccompProfile:
              type: RuntimeDefault
            # The default profiles keep a container from tracing what runs under another.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          # Kubernetes ignores the image's HEALTHCHECK.
          readinessProbe:
            exec:
              command: [ncai, health]
            timeoutSeconds: 10
            periodSeconds: 15
          livenessProbe:
            exec:
              command: [ncai, health]
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 4
          # There is no memory limit: reaching one kills the tracers, and with them their targets.
          resources:
            requests:
              cpu: 10m
              memory: 128Mi
          volumeMounts:
            - name: token
              mountPath: /etc/ncai
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: token
          secret:
            secretName: ncai-token
            defaultMode: 256 # 0400
        - name: tmp
          emptyDir: {}
