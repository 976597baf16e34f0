# Eight invented machine parts that the base has never seen, in four tasks. The images are generated.
output: runs/demo
data:
  source: demo
  tasks: 2-2-2-2
train:
  views: 1 # the generated images already vary in all that augmentation would
  steps: 120
dense: { enabled: false } # so few steps would not train a dense head
