"""Faster R-CNN on a timm ViT. This is the only package that imports Detectron2."""
