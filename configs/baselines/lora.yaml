# A LoRA for each task, on the same layers.
extends: voc_4task.yaml
output: runs/lora
adapter: { kind: lora }
dense: { enabled: false }
