# One network, fine-tuned in full task after task. Only the class rows of earlier tasks stay as they were.
extends: voc_4task_faster_rcnn_cpu.yaml
output: runs/faster_rcnn_fine_tuned
adapter: { kind: full }
shared_adapter: true
train: { hold: 0 }
