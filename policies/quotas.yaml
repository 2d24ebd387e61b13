# What each stack may use at its peak: the most replicas, plus rollout surge, times each one's GPUs.
# Give this folder owners of its own in CODEOWNERS.

# For a stack with no entry, and for any key that an entry leaves out. With 0, a new stack needs an entry.
default:
  gpus: 32

stacks:
  prod:
    gpus: 32
    # gpusPerDeployment: 16
    # gpuTypes: {H100-80GB: 32}
    # monthlyBudget: 80000            # at the prices in gpuHourlyCosts
    # levels: {pinned-image: advisory}
    # objects: {TrainJob/tuning: 8}   # the GPUs of what the pack cannot count

# Stacks that share a namespace or a Run:ai project each get a share. The shares must add up.
# namespaces:
#   inference:
#     gpus: 48
#     shares: {prod: 32, staging: 16}
#     resourceQuotaFrom: prod         # this stack also writes a matching ResourceQuota
# runaiProjects:
#   team-a:
#     gpus: 16
#     shares: {runai: 16}

# gpuHourlyCosts:
#   H100-80GB: 3.20
