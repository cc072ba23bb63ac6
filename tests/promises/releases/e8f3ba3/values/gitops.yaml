# Commit 2. These values define no pools, because yours stay where they are in Git.
image:
  repository: registry.example.com/you/sandkeeper

controller:
  # The namespace of agent-sandbox's Lease. While the two controllers share that Lease they never
  # act together, even if self-heal or a revert starts the old one again.
  leaderElectionNamespace: agent-sandbox-system
