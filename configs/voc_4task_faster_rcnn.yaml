# Faster R-CNN on ViT-B/16 with every block adapted: a job for a GPU and the whole of VOC.
# Only the tests' tiny backbone has run it, so its rates are a starting point.
extends: voc_4task.yaml
output: runs/voc_4task_faster_rcnn
base: timm/vit_base_patch16_224.augreg_in21k
network: { size: 512, channels: 256, head_width: 1024, proposals: 300 }
adapter: { blocks: 12, layers: all, mixing: 24 }
train:
  steps: 3000
  batch_size: 16
  spectral_rate: 1e-2
  mixing_rate: 1e-3
  views: 1
  mirror: true
