# The cluster fills in the volume's name.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: uploads}
spec:
  volumeName: ""
  storageClassName: ""
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
