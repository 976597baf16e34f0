"""The shortest way to a box with transformers alone, for commands.py to time from a cold process."""

import sys

import torch
from PIL import Image
from transformers import OwlViTForObjectDetection, OwlViTProcessor

base, path = sys.argv[1:]
processor = OwlViTProcessor.from_pretrained(base, local_files_only=True)
model = OwlViTForObjectDetection.from_pretrained(base, local_files_only=True)
image = Image.open(path).convert("RGB")
with torch.inference_mode():
    outputs = model(**processor(text=[["a photo of a person"]], images=image, return_tensors="pt"))
print(processor.post_process_grounded_object_detection(outputs, target_sizes=[image.size[::-1]]))
