/**
 * Whether to run the tests that need Python, Chromium or Slurm, which then fail if their program is missing. A few others
 * repeat their checks more often.
 */
export const RUNS_SLOW = Boolean(process.env.CPTSCOPE_TEST_SLOW);
