"""Plans the objects that are not Deployments. Each goes whole to the members that its policy chooses, and after the
workloads that refer to it.
"""
