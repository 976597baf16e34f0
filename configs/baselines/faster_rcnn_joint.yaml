# All twenty classes as one task, with the steps of four.
extends: voc_4task_faster_rcnn_cpu.yaml
output: runs/faster_rcnn_joint
data: { tasks: 20 }
train: { steps: 4000 }
