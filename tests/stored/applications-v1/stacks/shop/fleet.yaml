{
 "clusters": {
  "east": {},
  "west": {}
 },
 "workloads": [
  "web.yaml",
  "api.yaml"
 ]
}