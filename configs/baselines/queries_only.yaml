# Learned queries on the frozen base, with no adapter.
extends: voc_4task.yaml
output: runs/queries_only
adapter: { kind: none }
dense: { enabled: false }
