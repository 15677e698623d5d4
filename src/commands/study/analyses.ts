// Every analysis of a study, in the order of the findings and of the page.

import { adviceAnalysis } from "./advice/analysis.js";
import type { Analysis } from "./analysis.js";
import { attributionAnalysis } from "./attribution.js";
import { driftAnalysis } from "./drift/analysis.js";
import { expertsAnalysis } from "./experts/analysis.js";
import { gainsAnalysis } from "./gains/analysis.js";
import { hubAnalysis } from "./hub/analysis.js";
import { itemsAnalysis } from "./items/analysis.js";
import { neuronsAnalysis } from "./neurons/analysis.js";
import { swapsAnalysis } from "./swaps/analysis.js";
import { trainingAnalysis } from "./training/analysis.js";

export const ANALYSES: readonly Analysis[] = [
  gainsAnalysis,
  attributionAnalysis,
  swapsAnalysis,
  adviceAnalysis,
  hubAnalysis,
  driftAnalysis,
  neuronsAnalysis,
  expertsAnalysis,
  trainingAnalysis,
  itemsAnalysis,
];
