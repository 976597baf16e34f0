# The adapters stay neutral: a later task trains its class, box and proposal rows alone.
extends: voc_4task_faster_rcnn_cpu.yaml
output: runs/faster_rcnn_neutral
adapter: { kind: none }
