# The quality gate's drift for real quantizations: enginesweep run benchmarks/drift.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
spaces:
  - backend: llama-cpp
    options:
      quantization: [Q8_0, Q5_0, Q4_K_M, Q4_0, Q2_K]
      threads: 1
    reference: {quantization: F32}
workloads:
  - {input_tokens: 32, output_tokens: 10, concurrency: 1, requests: 1}
search: {strategy: grid}
