# The sweep of fine_tune.py, which replaces this model by the one that it has trained.
model: HuggingFaceTB/SmolLM2-135M-Instruct
spaces:
  - backend: llama-cpp
    hardware: local
    options:
      quantization: [Q8_0, Q5_0]
      parallel: [1, 4]
workloads:
  - {input_tokens: 128, output_tokens: 32, concurrency: [1, 4]}
goal:
  objective: throughput
promote:
  mode: propose                          # 'enginesweep promote chat' applies the winner
  servers:
    - kind: llama-server
      path: "{home}/servers/chat.ini"
