# yaml-language-server: $schema=../sweep.schema.json
# A whole sweep on a laptop's CPU: three llama.cpp engines, each served with one slot and with four.
model: HuggingFaceTB/SmolLM2-135M-Instruct
spaces:
  - backend: llama-cpp
    hardware: local
    options:
      quantization: [Q8_0, Q5_0, Q4_0]   # needs a build
      parallel: [1, 4]                   # needs only a restart, so both share one engine
      threads: 1                         # leaves a core for the load generator
workloads:
  - input_tokens: 32
    output_tokens: 10
    concurrency: [1, 4]
    requests: 4                          # enough for a demonstration, too few for a real decision
goal:
  objective: throughput
search:
  strategy: grid
quality: false
promote:
  mode: apply                            # the default, propose, only shows the change
  servers:
    - kind: llama-server
      path: "{home}/servers/quickstart.ini"
      try_prompt: What is the capital of France?
