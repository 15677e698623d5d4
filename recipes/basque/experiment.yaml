formatVersion: 1
name: SmolLM2-135M on Basque
recipe: train.yaml
arms:
  full: all
  # The layers are those that study.yaml finds in the full arm. No targeted arm trains the embeddings.
  interface-attention: attention@2-8,11-27
  interface-ffn: ffn@2-8,11-27
  hub-attention: attention@0-1,9-10,28-29
  # Every fourth interface layer: as many layers, and so as many parameters, as the hub has.
  six-interface-attention: attention@4,8,14,18,22,26
rates: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
searchSteps: 8
parallel: [data/eng_Latn.dev, data/eus_Latn.dev]
pairs: 120
tasks:
  - { task: "sib200:data/sib200/eus_Latn", name: SIB-200, fixedShots: true }
out: experiment
