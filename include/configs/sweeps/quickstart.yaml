# yaml-language-server: $schema=../sweep.schema.json
# A whole sweep on a laptop's CPU. The quality gate rejects the smallest of its three engines.
model: HuggingFaceTB/SmolLM2-135M-Instruct
spaces:
  - backend: llama-cpp
    hardware: local
    options:
      parallel: [4, 1]                   # needs only a restart, so both values share one engine
      quantization: [Q8_0, Q5_0, Q2_K]   # needs a build
      threads: 1                         # leaves a core for the load generator
    reference: {quantization: F32}       # what output is compared with; faster on a CPU than BF16
workloads:
  - input_tokens: 32
    output_tokens: 10
    concurrency: [1, 4]
    requests: 4                          # enough for a demonstration, too few for a real decision
goal:
  objective: throughput
search:
  strategy: grid
  max_trials: 4
promote:
  mode: apply                            # the default, propose, only shows the change
  min_gain: 0.1
  servers:
    - kind: llama-server
      path: "{home}/servers/quickstart.ini"
      try_prompt: What is the capital of France?
