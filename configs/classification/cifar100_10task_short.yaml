# The budget of the table that compares the methods: minutes a method, on one core.
extends: cifar100_10task_cpu.yaml
output: runs/cifar100_10task_short
base: timm/vit_small_patch14_dinov2.lvd142m
size: 112
adapter: { blocks: 2 }
train: { epochs: 2, batch_size: 16, head_rate: 2e-3 }
