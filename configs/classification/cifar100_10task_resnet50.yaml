# Spectral adapters on the convolutions of ResNet-50's sixteen blocks.
extends: cifar100_10task.yaml
output: runs/cifar100_10task_resnet50
base: timm/resnet50.a1_in1k
adapter: { blocks: 16 }
