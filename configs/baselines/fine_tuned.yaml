# The same layers fine-tuned in full, task after task, in one shared copy.
extends: voc_4task.yaml
output: runs/fine_tuned
adapter: { kind: full }
shared_adapter: true
dense: { enabled: false }
train: { hold: 0 }
