"""Published models that answer with a class and a mask for each of their queries, such as Mask2Former."""
