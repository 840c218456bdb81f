# A pod whose application reads verified tensors from a weightfs sidecar (Kubernetes 1.29 or
# later). Set the two images, the claim and the pin. This file has not been run on a cluster.
apiVersion: v1
kind: Pod
metadata:
  name: weightfs-example
spec:
  initContainers:
    - name: weightfs
      image: weightfs # built from the Containerfile beside this file
      restartPolicy: Always # a sidecar: it starts before the application and stops after it
      command: [sh, -c]
      # The first command clears a mount that a killed sidecar left behind. With a seal there is
      # nothing for receipts to save, so cache=none and no home to write to.
      args:
        - >-
          fusermount3 -uqz /shared/model;
          mkdir -p /shared/model &&
          exec weightfs /source /shared/model -f -o "allow_other,cache=none,pin=$PIN"
      env:
        - name: PIN
          value: sha256:REPLACE # as "weightfs seal" printed it
      securityContext:
        privileged: true # for /dev/fuse, and Kubernetes demands it for Bidirectional
        readOnlyRootFilesystem: true
      startupProbe:
        exec:
          command: [test, -e, /shared/model/status.json]
        periodSeconds: 1
        failureThreshold: 120
      volumeMounts:
        - name: source
          mountPath: /source
          readOnly: true
        - name: shared
          mountPath: /shared
          mountPropagation: Bidirectional
  containers:
    - name: application
      image: debian:12-slim
      command: [sh, -c, "ls -l /shared/model/params && exec sleep infinity"]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
      volumeMounts:
        # The folder above the mount point, so that a new mount appears here after a restart.
        - name: shared
          mountPath: /shared
          mountPropagation: HostToContainer
  volumes:
    - name: source
      persistentVolumeClaim:
        claimName: model
        readOnly: true
    - name: shared
      emptyDir: {}
