export interface TrainingLogEntry {
  step: number;
  loss: number | null;
  learningRate: number | null;
  gradientNorm: number | null;
}
