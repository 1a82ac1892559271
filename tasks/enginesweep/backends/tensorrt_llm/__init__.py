"""TensorRT-LLM: compiled engines for 0.17 and 0.18, and trtllm-serve for 1.x.

The source of 0.18.2 was not read. NVIDIA's release notes describe it as 0.17.0 with dependency and
security updates. In 1.3.0rc3, `ignore_eos` also silences the end tokens of generation_config.json.
Whether 1.2 does is not known, so the load generator bans them if a reply ends early.
"""
