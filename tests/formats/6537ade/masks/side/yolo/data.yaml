train: images
val: images
names:
  0: box
  1: line
