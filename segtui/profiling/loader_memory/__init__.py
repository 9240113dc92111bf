"""The check `no-worker-copies`: does each loader worker hold a copy of the dataset?"""
