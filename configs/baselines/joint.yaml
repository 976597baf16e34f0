# All twenty classes as one task: what learning in turn is measured against.
extends: voc_4task.yaml
output: runs/joint
data: { tasks: 20 }
