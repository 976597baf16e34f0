# Faster R-CNN on a small ViT, sized for two cores.
extends: voc_4task.yaml
output: runs/voc_4task_faster_rcnn_cpu
base: timm/vit_small_patch14_dinov2.lvd142m
network: { size: 336 }
adapter: { mixing: 96 }
train:
  steps: 1000
  batch_size: 2
  views: 1 # the tokens are jittered, which costs no pass of the backbone
  mirror: true
