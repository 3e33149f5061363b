"""Does this pod fit that node, and where would kube-scheduler put it?

Pods that are alike share a `Shape`, and every test runs once for a shape over arrays of all the nodes."""
