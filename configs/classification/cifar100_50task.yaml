extends: cifar100_10task.yaml
output: runs/cifar100_50task
data: { tasks: 50 }
