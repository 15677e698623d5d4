/** Whether to run the tests that need Python, Chromium or Slurm. They then fail if their program is missing. */
export const RUNS_SLOW = Boolean(process.env.CPTSCOPE_TEST_SLOW);
