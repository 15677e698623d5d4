import { STARTING_LABEL } from "../../dist/backend/torch/backend.js";
import { type Reporter, silentReporter } from "../../dist/support/reporter.js";

/** Leaves out the start of the torch engine, which is the import of PyTorch: the peers' imports are not timed either. */
export async function timed<Result>(
  work: (options: { reporter: Reporter }) => Promise<Result>,
): Promise<{ seconds: number; result: Result }> {
  let start = performance.now();
  const progress: Reporter["progress"] = (label) => {
    const begun = performance.now();
    const finish = (): void => {
      if (label === STARTING_LABEL) start += performance.now() - begun;
    };
    return { advance: () => {}, finish };
  };
  const result = await work({ reporter: { ...silentReporter, progress } });
  return { seconds: (performance.now() - start) / 1000, result };
}
