# Chat with tools, a fine-tune, embeddings and reranking behind one endpoint, on vLLM for CPUs.
config:
  inferstack:targets:
    local: {kind: hosts, gpu: none, hosts: [localhost]}
  inferstack:deployments:
    chat:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      aliases: [gpt-4o-mini]
      adapters: {noisy: ./examples/adapter}
      toolParser: hermes # a larger model needs no such line, as its own parser is known
      maxModelLen: 2048
      maxNumBatchedTokens: 512
      extraArgs: [--enforce-eager] # skips minutes of compiling
      env: {OMP_NUM_THREADS: "1"}
    embed:
      model: sentence-transformers/all-MiniLM-L6-v2
      extraArgs: [--enforce-eager]
      env: {OMP_NUM_THREADS: "1"}
    rerank:
      model: cross-encoder/ms-marco-MiniLM-L6-v2
      extraArgs: [--enforce-eager]
      env: {OMP_NUM_THREADS: "1"}
  inferstack:edge: {port: 8100, metering: true}
