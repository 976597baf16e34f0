# The verifier alone: no tail is trained, and the base proposes each class by its name.
extends: voc_4task.yaml
output: runs/zero_shot
adapter: { kind: none }
head: { loss: focal } # a sigmoid for each class, as the base was trained
train: { steps: 0, views: 1 }
dense: { enabled: false }
