formatVersion: 1
name: SmolLM2-135M on Basque
recipe: train.yaml
arms:
  full: all
  # These layers are no hub and no interface. No targeted arm trains the embeddings.
  attention-2-8_11-27: attention@2-8,11-27
  ffn-2-8_11-27: ffn@2-8,11-27
  # Two arms of six layers, and so of as many parameters.
  attention-0-1_9-10_28-29: attention@0-1,9-10,28-29
  attention-4_8_14_18_22_26: attention@4,8,14,18,22,26
rates: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
searchSteps: 8
parallel: [data/eng_Latn.dev, data/eus_Latn.dev]
pairs: 120
tasks:
  - { task: "sib200:data/sib200/eus_Latn", name: SIB-200, fixedShots: true }
out: experiment
