# The main benchmark: PASCAL VOC 2012's twenty classes, in four tasks of five.
output: runs/voc_4task
data:
  source: voc2012 # fetched into datasets/ unless data.root is given
  tasks: 5-5-5-5 # or 10-10, 15-5, 19-1, or lists such as [[cat, dog], [cow]]
prompts:
  diningtable: dining table
  pottedplant: potted plant
  tvmonitor: tv monitor
