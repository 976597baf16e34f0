# The paper's recipe cut down for two cores: the default's layers in place of every block, and few steps.
extends: voc_4task_paper.yaml
output: runs/paper_shortened
adapter: { blocks: 1, layers: mlp }
train: { steps: 60, batch_size: 4 }
