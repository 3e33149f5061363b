# Limits for the stack `demo`. docs/policy.md describes each one.
minOnlineReserve: 10%
maxLentShare: 80%
maxMidPercent: 60
protectedNodes:
  selectors:
    - {example.com/protected: "true"}
