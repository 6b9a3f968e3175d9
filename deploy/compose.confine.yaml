# Lets the replicas confine local servers. docs/deploy.md says what that costs.

x-namespaces: &namespaces
  security_opt: ["seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]

services:
  gateway-1: *namespaces
  gateway-2: *namespaces
