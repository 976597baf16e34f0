# Unpack ImageNet-A as datasets/README.md shows. A seeded fifth of it is the test set.
output: runs/imagenet_a_40task
data: { root: datasets/imagenet-a, tasks: 40 }
train: { epochs: 50 }
