# Nothing is trained: the base's own scores go through the rivals, the gate, the contest and the vote.
extends: voc_4task.yaml
output: runs/zero_shot
adapter: { kind: none }
head: { loss: focal } # a sigmoid for each class, as the base was trained
train: { steps: 0, views: 1 }
