# The paper's recipe cut down for two cores: the heads in place of every block, and few steps.
extends: voc_4task_paper.yaml
output: runs/paper_shortened
adapter: { blocks: 0 }
train: { steps: 100, batch_size: 4 }
