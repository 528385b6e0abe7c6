# Before you apply this, install the Dask operator, and push the image where your nodes can pull it.
# Also create a Secret named dsense-storage that holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# Temporary credentials also need AWS_SESSION_TOKEN.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dsense
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user { runAsNonRoot: true, runAsUser: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: scheduler
          image: &image dsense:0.1.0
          args: [dask, scheduler]
          envFrom: &storage [{ secretRef: { name: dsense-storage } }]
          ports:
            - { name: tcp-comm, containerPort: 8786 }
            - { name: http-dashboard, containerPort: 8787 }
          readinessProbe: { httpGet: { port: http-dashboard, path: /health } }
          securityContext: &confined { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: dsense, dask.org/component: scheduler }
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard }
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: worker
          image: *image
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB]
          envFrom: *storage
          resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 4Gi } }
          securityContext: *confined
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dsense-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 82800 # stop after 23 hours; the next night's run resumes the job
      backoffLimit: 3 # a retry resumes the job
      podFailurePolicy: # do not retry after status 1: the run finished, but some files failed
        rules: [{ action: FailJob, onExitCodes: { operator: In, values: [1] } }]
      template:
        metadata:
          labels: { app: dsense-nightly }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, runAsUser: 1000, seccompProfile: { type: RuntimeDefault } }
          containers:
            - name: job
              image: dsense:0.1.0
              args: [dsense, enhance, "s3://speech/corpus", "s3://speech/cleaned", --summary-dir, "s3://speech/summaries", --scheduler, "dsense-scheduler:8786"]
              envFrom: [{ secretRef: { name: dsense-storage } }]
              resources: { requests: { cpu: "1", memory: 2Gi } }
              securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
---
# A scheduler runs any code that it is sent, so only the cluster, the job and the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dsense
spec:
  podSelector: { matchLabels: { dask.org/cluster-name: dsense } }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: { matchLabels: { dask.org/cluster-name: dsense } }
        - podSelector: { matchLabels: { app: dsense-nightly } }
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: dask-operator } }
