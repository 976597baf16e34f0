# CIFAR-100 in ten tasks on ViT-B/16, with every block adapted: a job for a GPU.
# Add method=lynx or method=plan for a paper's method and recipe.
output: runs/cifar100_10task
data: { tasks: 10 } # fetched into datasets/ unless data.root is given
