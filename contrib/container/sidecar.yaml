# A pod whose application reads verified tensors from S3 through a weightfs sidecar (Kubernetes 1.29
# or later). Set the two images, the source, the pin and the secret. This file has not been run on a
# cluster.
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
      # The first command clears a mount that a killed sidecar left behind. The cache is a folder
      # within the volume, since everyone may write in an emptyDir and weightfs would not use it.
      args:
        - >-
          fusermount3 -uqz /shared/model;
          mkdir -p /shared/model &&
          exec weightfs "$SOURCE" /shared/model -f
          -o "allow_other,cache=/cache/weightfs,cache_size=20G,pin=$PIN"
      env:
        - name: SOURCE
          value: s3://REPLACE/model # or hf://OWNER/REPO@COMMIT
        - name: PIN
          value: sha256:REPLACE # as "weightfs seal" printed it
      envFrom:
        - secretRef:
            name: model-store # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or HF_TOKEN
      securityContext:
        privileged: true # for /dev/fuse, and Kubernetes demands it for Bidirectional
        readOnlyRootFilesystem: true
      startupProbe:
        exec:
          command: [test, -e, /shared/model/status.json]
        periodSeconds: 1
        failureThreshold: 120
      volumeMounts:
        - name: cache
          mountPath: /cache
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
    - name: cache
      emptyDir:
        sizeLimit: 22Gi
    - name: shared
      emptyDir: {}
