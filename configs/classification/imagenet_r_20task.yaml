# Unpack ImageNet-R as datasets/README.md shows. A seeded fifth of it is the test set.
output: runs/imagenet_r_20task
data: { root: datasets/imagenet-r, tasks: 20 }
train: { epochs: 50 }
