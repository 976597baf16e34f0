# Unpack ImageNet-R as datasets/README.md shows. A seeded fifth of it is the test set.
output: runs/imagenet_r_10task
data: { root: datasets/imagenet-r, tasks: 10 }
train: { epochs: 50 }
