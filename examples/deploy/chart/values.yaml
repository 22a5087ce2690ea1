# Built from ../Dockerfile, and pushed to where your nodes can pull it.
image: ""

# A Secret with the entry cluster.pem, which `aiomr key` makes.
keySecret: aiomr-key

# More variables for the workers, such as a bucket's credentials, in the form of a container's `env`.
env: []

coordinator:
  cpu: 500m
  memory: 1Gi
  storage: 20Gi  # for the journal, running jobs' code and side data, and their packages

workers:
  replicas: 3
  cores: 4  # a whole number, with one slot for each
  memoryGiB: 8  # a whole number
  storage: 100Gi  # for map outputs, jobs' environments and the store's chunks
