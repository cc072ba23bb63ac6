# Commit 2. It has no pools: yours stay where they are in Git.
image:
  repository: registry.example.com/you/sandkeeper

controller:
  # Where agent-sandbox keeps its Lease. With the same one, the two never act together, even if
  # self-heal or a revert starts the old controller again.
  leaderElectionNamespace: agent-sandbox-system
