# The default method with its last blocks adapted, for two cores and a few thousand images.
extends: cifar100_10task.yaml
output: runs/cifar100_10task_cpu
data: { images_per_class: 30 }
adapter: { blocks: 7 }
