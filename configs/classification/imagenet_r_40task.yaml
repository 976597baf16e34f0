# Unpack ImageNet-R as datasets/README.md shows. A seeded fifth of it is the test set.
output: runs/imagenet_r_40task
data: { root: datasets/imagenet-r, tasks: 40 }
train: { epochs: 50 }
