"""For each target that can be shipped, the calls of its runtime. A file here is copied into `ship/` as `runtime.py`.

So it imports nothing of ours. One that its back end shares imports the runtime only when it is called.
"""
