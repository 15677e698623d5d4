# Run study.yaml first: it says which layers are the interface.
# The two closest arms are run with two seeds.
formatVersion: 1
name: SmolLM2-135M on Basque
recipe: train.yaml
study: study
# A search over 8 steps chose 3e-4 for everything, 1e-3 for the attention or the FFNs of 24 layers, and 3e-3 for the
# attention of six. LoRA gets ten times the full rate, as is usual. Add `rates` and drop `lr` to search for each arm.
arms:
  full: { only: all, seeds: [0, 1] }
  replay:
    text: { eus: data/eu.txt.gz, eng: data/en.txt.gz }
    mix: { eus: 4, eng: 1 }
  repaired:
    repair: { arm: full, keep: { eus: data/eus_Latn.dev }, restore: { eng: data/eng_Latn.dev } }
    seeds: [0]
  lora: { only: attention+ffn, lora: 16, lr: 3e-3 }
  interface-attention: { only: attention@interface, lr: 1e-3 }
  interface-attention-fast: { only: attention@interface, lr: 3e-3 }
  interface-ffn: { only: ffn@interface, lr: 1e-3, seeds: [0, 1] }
  # In this model one FFN matrix has exactly the 884,736 parameters of a layer's attention.
  matched-ffn: { only: down_proj@interface, lr: 1e-3 }
parallel: [data/newstest2019-src.eng.txt, data/newstest2019-ref.eus.txt]
pairs: 100
tasks:
  - task: translate:data/newstest2019-src.eng.txt,data/newstest2019-ref.eus.txt
    limit: 24
    shots: 3
out: experiment
