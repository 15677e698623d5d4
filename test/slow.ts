/**
 * Whether to run the tests that need Python, Chromium or Slurm, which then fail if their program is missing. A few others
 * repeat their checks more often.
 */
export const RUNS_SLOW = Boolean(process.env.CPTSCOPE_TEST_SLOW);

/** Between them these have every kind of layer. A dear check that repeats over all families takes the rest when slow. */
const VARIED_FAMILIES = ["llama", "gpt2", "gpt-neox", "gemma4", "qwen3.5-moe"];

export const isTried = (family) => RUNS_SLOW || VARIED_FAMILIES.includes(family);
