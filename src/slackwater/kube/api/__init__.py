"""Access to API servers. `kubeconfig` and `credentials` open a connection, `transport` sends and retries requests,
`client` offers the verbs, and `read` and `informer` turn lists and watches into cluster state.
"""
