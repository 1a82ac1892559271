# yaml-language-server: $schema=../sweep.schema.json
# A whole sweep on a laptop's CPU. It asks whether the usual download, Q4_K_M, is the one to serve.
model: HuggingFaceTB/SmolLM2-135M-Instruct
spaces:
  - backend: llama-cpp
    hardware: local
    options:
      quantization: [Q8_0, Q4_K_M, Q2_K]
      threads: 1                       # leaves a core for the load generator
    baseline: {quantization: Q4_K_M}   # what is deployed today, which a winner has to beat
    reference: {quantization: F32}     # what output is compared with; faster on a CPU than BF16
workloads:
  - input_tokens: 32
    output_tokens: 10
    concurrency: 1                     # one user; a list would measure each load
    requests: 4                        # enough for a large gain, too few for a small one
goal:
  objective: throughput
search:
  strategy: grid
promote:
  mode: apply                          # the default, propose, only shows the change
  min_gain: 0.1
  servers:
    - kind: llama-server
      path: "{home}/servers/quickstart.ini"
      try_prompt: What is the capital of France?
