export interface HubSplit {
  /** Layers of the higher cluster, ascending. Empty only where all layers score the same. */
  hub: number[];
  interface: number[];
  hubFound: boolean;
  /** Why no hub was found; null if one was. */
  reason: string | null;
  /** Mean accuracy of the hub minus that of the interface, with its 95% interval over sentences. */
  gap: { value: number; low: number; high: number };
  /** By layer: the share of bootstrap samples that put it in the hub. */
  frequency: number[];
}
