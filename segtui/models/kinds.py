"""Kinds of published model, by the `model_type` of their configs. It needs no torch."""

QUERY_MODELS = ("mask2former", "maskformer", "oneformer", "eomt", "eomt_dinov3")  # see models/queries
