# The LYNX paper's recipe, as far as it states one. Every block is trained, so this is a job for a GPU.
extends: voc_4task.yaml
output: runs/voc_4task_paper
adapter: { blocks: 12, layers: all, mixing: 0 }
head:
  loss: cross_entropy
  queries: fixed
  scout: false
verifier: { enabled: false }
dense: { enabled: false }
train:
  spectral_rate: 1e-3
  novelty: 1 # the rate is used as it stands
  batch_size: 32
  l1_weight: 0
  views: 1
  tiles: false
  folds: 1
  hold: 0 # no curvature is stored for updates
