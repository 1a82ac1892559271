# yaml-language-server: $schema=../sweep.schema.json
# vLLM through the `command` backend: the cheapest way to serve one model on a four-GPU instance.
# This example has been planned, but never run on a GPU.
model: HuggingFaceTB/SmolLM2-360M-Instruct
spaces:
  - backend: command
    hardware: g6e.12xlarge
    serve: [vllm, serve, "{model_dir}", --host, "{host}", --port, "{port}",
            --max-num-seqs, "{max_num_seqs}", --max-num-batched-tokens, "{max_num_batched_tokens}"]
    version: [vllm, --version]
    devices: 1                           # so four replicas share the instance's price
    options:
      max_num_seqs: [32, 128, 256]
      max_num_batched_tokens: [2048, 8192]
    baseline: {max_num_seqs: 256, max_num_batched_tokens: 2048}
workloads:
  - input_tokens: {mean: 1024, stdev: 200}
    output_tokens: 256
    concurrency: [8, 32, 128]
goal:
  objective: cost
  limits: {ttft_p95_ms: 800, tpot_p95_ms: 40}
promote:
  servers:
    - kind: file
      path: "{home}/servers/vllm-values.yaml"
      set:
        engine.maxNumSeqs: "{max_num_seqs}"
        engine.maxNumBatchedTokens: "{max_num_batched_tokens}"
