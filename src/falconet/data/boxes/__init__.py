"""Readers of labelled boxes: Pascal VOC, COCO, YOLO and the TensorFlow CSV."""
