# A profile for an ephemeral container, which joins a running pod. See docs/deployment.md.
#
#   kubectl debug POD --target=CONTAINER --container=ncai --image=IMAGE \
#       --profile=general --custom=docker/kubernetes/ephemeral.yaml

# It opens no port and has no token: the way in is kubectl exec.
args: [serve]
securityContext:
  # These override the pod's. Added capabilities take effect only for root.
  runAsUser: 0
  runAsNonRoot: false
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [SYS_PTRACE, DAC_OVERRIDE, KILL]
