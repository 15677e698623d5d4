// The part of jstat that we call; the package has no types of its own.
declare module "jstat" {
  const jStat: {
    /** The regularized incomplete beta function. */
    ibeta(x: number, a: number, b: number): number;
    normal: {
      cdf(x: number, mean: number, deviation: number): number;
      inv(probability: number, mean: number, deviation: number): number;
    };
    studentt: {
      inv(probability: number, degreesOfFreedom: number): number;
    };
  };
  export default jStat;
}
