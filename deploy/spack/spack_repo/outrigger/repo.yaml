repo:
  namespace: outrigger
  api: v2.0
