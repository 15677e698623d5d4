formatVersion: 1
name: SmolLM2-135M on Basque
recipe: train.yaml
arms:
  full: all
rates: [3e-4, 1e-3, 3e-3]
searchSteps: 8
parallel: [data/eng_Latn.dev, data/eus_Latn.dev]
pairs: 120
tasks:
  - { task: "sib200:data/sib200/eus_Latn", name: SIB-200, fixedShots: true }
out: experiment
