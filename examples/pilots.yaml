# Lends what the cohort "lab" leaves idle to the OSPool. The tests do not run this image.
# On real nodes it joins OSG's production pool: first put in your site's names, and make the Secret "osg-token".
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: pilots
spec:
  cohortName: lab                # the owners' cohort
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: osg}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: standard             # the owners' flavor
      resources:
      - {name: cpu, nominalQuota: 0}
      - {name: memory, nominalQuota: 0}
---
apiVersion: roadstead.dev/v1alpha1
kind: QueuePolicy
metadata:
  name: pilots
spec:
  opportunistic: true
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  namespace: osg
  name: pilots
spec:
  clusterQueue: pilots
---
# So that pods which pass through no queue can take a pilot's place too.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pilot
value: -10
preemptionPolicy: Never
---
apiVersion: roadstead.dev/v1alpha1
kind: PilotPool
metadata:
  namespace: osg
  name: ospool
spec:
  queueName: pilots
  pool:
    address: cm-1.ospool.osg-htc.org,cm-2.ospool.osg-htc.org
    tokenSecret: {name: osg-token}
    tokenPath: /etc/condor/tokens-orig.d/flock.opensciencegrid.org
  template:
    spec:
      priorityClassName: pilot
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 1000          # the UID of the image's user "osg": it refuses to run as root
      containers:
      - name: pilot
        image: hub.osg-htc.org/osg-htc/ospool-ep:25-release
        env:
        - {name: GLIDEIN_Site, value: YOUR-SITE}
        - {name: GLIDEIN_ResourceName, value: YOUR-RESOURCE}
        # A pod's /proc is partly masked, so Apptainer cannot mount a new one.
        - {name: SINGULARITY_DISABLE_PID_NAMESPACES, value: "true"}
        resources:
          requests: {cpu: 4, memory: 8Gi}
          limits: {memory: 9Gi}    # jobs are offered the request, and HTCondor needs some too
        volumeMounts:
        - {name: scratch, mountPath: /pilot}
      volumes:
      - {name: scratch, emptyDir: {}}
