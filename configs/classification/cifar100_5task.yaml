extends: cifar100_10task.yaml
output: runs/cifar100_5task
data: { tasks: 5 }
