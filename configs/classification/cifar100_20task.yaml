extends: cifar100_10task.yaml
output: runs/cifar100_20task
data: { tasks: 20 }
