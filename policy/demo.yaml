# The limits that no plan of this stack may pass.
minOnlineReserve: 10%
maxLentShare: 80%
maxMidPercent: 60
protectedNodes:
  selectors:
    - {example.com/protected: "true"}
