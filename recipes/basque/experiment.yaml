# Run study.yaml first: it says which layers are the hub, and which the interface.
formatVersion: 1
name: SmolLM2-135M on Basque
recipe: train.yaml
study: study
# A part of a model, or an adapter, usually wants a higher rate. Add `rates` and drop `lr` to search for each arm's.
arms:
  full: all
  english-replay:
    text: { eus: data/train.txt, eng: data/english.txt }
    mix: { eus: 4, eng: 1 }
    # So that it sees as much Basque as the others.
    steps: 75
    saveEvery: 75
  self-replay: { selfReplay: 0.2 }
  repaired:
    repair: { arm: full, keep: { eus: data/keep.txt } }
  lora: { only: attention+ffn, lora: 16, lr: 3e-3 }
  interface-attention: { only: attention@interface, lr: 1e-3 }
  # In this model one FFN matrix has exactly the 884,736 parameters of a layer's attention.
  interface-ffn: { only: down_proj@interface, lr: 1e-3 }
  hub-attention: { only: attention@hub, lr: 1e-3 }
tasks:
  - { task: "translate:data/eng_Latn.dev,data/eus_Latn.dev", limit: 24, shots: 3 }
out: experiment
