"""Published models that answer with a class and a mask for each of their queries, such as Mask2Former."""

QUERY_MODELS = ("mask2former", "maskformer", "oneformer", "eomt", "eomt_dinov3")  # by the `model_type` of their configs
